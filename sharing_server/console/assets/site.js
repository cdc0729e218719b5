// Every page works without this script. It loads slow parts apart, and says when a file has come.
"use strict";

function parsed(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function notice(text) {
  const box = document.createElement("div");
  box.className = "notice bad";
  box.setAttribute("role", "alert");
  box.append(Object.assign(document.createElement("p"), { textContent: text }));
  return box;
}

async function loadFragment(place) {
  try {
    const reply = await fetch(place.dataset.fragment);
    const part = parsed(await reply.text()).getElementById("part");
    place.replaceChildren(...(part?.childNodes ?? [notice("Your session has ended. Reload the page.")]));
  } catch {
    place.replaceChildren(notice("The server cannot be reached. Reload the page to try again."));
  }
}

async function download(form) {
  const body = new URLSearchParams(new FormData(form));
  const reply = await fetch(location.href, { method: "POST", body, headers: { Accept: "text/html" } });
  const name = reply.headers.get("Content-Disposition")?.match(/filename="(.*)"/)?.[1];
  if (!name) {
    document.querySelector("main").replaceWith(parsed(await reply.text()).querySelector("main"));
    document.querySelector("main").focus();
    return;
  }
  // As JSON, some browsers would add .json to the name.
  const file = new Blob([await reply.arrayBuffer()], { type: "application/octet-stream" });
  const again = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: name,
    textContent: "If it did not arrive, save it again before you leave this page.",
  });
  again.click();
  const done = document.querySelector("[data-downloaded]");
  done.append(again);
  [form.hidden, done.hidden] = [true, false];
  done.focus();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  // A second click would use up a link twice, or make two invitations.
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  if (!("download" in form.dataset)) return;
  event.preventDefault();
  try {
    await download(form);
  } catch {
    form.prepend(notice("The server cannot be reached. Try again."));
  }
  form.ariaBusy = null;
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.firstChild.data = "Copied";
  } catch {
    button.firstChild.data = "Press Ctrl-C"; // Only HTTPS and localhost have a clipboard.
  }
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
for (const button of document.querySelectorAll("[data-copy]")) button.hidden = false;
document.querySelectorAll("[data-fragment]").forEach(loadFragment);
