// Every page works without this script. It loads slow parts apart, copies code, and filters lists.
"use strict";

function parsed(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function notice(text, tone = "bad") {
  const box = document.createElement("div");
  box.className = `notice ${tone}`;
  box.setAttribute("role", tone === "bad" ? "alert" : "status");
  box.append(Object.assign(document.createElement("p"), { textContent: text }));
  return box;
}

async function loadFragment(place) {
  try {
    const reply = await fetch(place.dataset.fragment);
    const part = parsed(await reply.text()).getElementById("part");
    const why = reply.redirected ? "Your session has ended." : "The server did not answer.";
    place.replaceChildren(...(part?.childNodes ?? [notice(`${why} Reload the page.`)]));
    prepare(place);
  } catch {
    place.replaceChildren(notice("The server cannot be reached. Reload the page to try again."));
  }
}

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

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.filter) return;
  const wanted = target.value.trim().toLowerCase();
  for (const item of document.querySelectorAll(target.dataset.filter)) {
    const text = (item.querySelector("label") ?? item).textContent;
    item.hidden = !text.toLowerCase().includes(wanted);
  }
});

document.addEventListener("click", ({ target }) => {
  const boxes = target.matches("button") && target.closest("[data-ticks]")?.dataset.ticks;
  for (const box of boxes ? document.querySelectorAll(boxes) : []) {
    if (!box.closest("[hidden]")) box.checked = Boolean(target.value);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.dataset.filter) event.preventDefault();
});

// Shows the controls that need this script, and loads the slow parts.
function prepare(part) {
  for (const control of part.querySelectorAll("[data-copy], [data-filter], [data-ticks]")) {
    control.hidden = false;
  }
  part.querySelectorAll("[data-fragment]").forEach(loadFragment);
}

prepare(document);
