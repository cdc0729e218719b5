// Sends each form without leaving its page, so that whatever goes wrong, what was typed is kept.
// The server makes a form safe to send again (console/submission.py), also without this script.
"use strict";

const SAID = {
  nothing: "Nothing was done so far: no answer came, and the server has no record of it. Send it again: it is not done twice.",
  unknown: "No answer came, so it is not known whether this was done. Send it again: it is not done twice.",
  harmless: "Nothing was done. No answer came from the server. Try again.",
  doubt: "The try before this one had no answer, and may have been done. It is not done twice.",
  done: "This form has been sent, and that was done. If you edit it, it counts as a new one.",
};
const BUSY_MILLISECONDS = 1500;
const ORIGIN = ["formId", "etag", "shown", "wasExempt"];

const earlierMains = [];
let lastForm = null;

// Properties of a form are hidden by fields of the same name, such as "id" and "target".
const actionOf = (form) => new URL(form.getAttribute("action") ?? "", location.href).href;
const fieldOf = (form, name) => form.querySelector(`[name="${name}"]`);
const postedForms = () => [...document.querySelectorAll("main form[method=post]")];

function say(form, box) {
  document.querySelectorAll("#refusal").forEach((old) => old.remove());
  Object.assign(box, { id: "refusal", tabIndex: -1 });
  const row = form.closest(".scroll, .title");
  if (form.closest("header")) document.querySelector("main").prepend(box);
  else if (row) row.before(box);
  else form.prepend(box);
  box.focus();
}

// Drafts bring a form back after Back or a reload, with its id.

function saveDraft(form, progress = form.dataset.progress) {
  if (progress) form.dataset.progress = progress;
  if (!form.closest("main") || fieldOf(form, "token")) return;
  const fields = [...new FormData(form)].filter(([name]) => name !== "csrf");
  const draft = { action: actionOf(form), visitor: visitorOf(form), fields, progress };
  try {
    sessionStorage.setItem(history.state.draft, JSON.stringify(draft));
  } catch {
    sessionStorage.clear(); // It is full.
  }
}

function visitorOf(form) {
  return fieldOf(form, "csrf")?.value.split(".")[1];
}

function restoreDraft(isReload) {
  const draft = JSON.parse(sessionStorage.getItem(history.state.draft));
  if (!draft || (isReload && !draft.progress)) return;
  const values = new Map(draft.fields);
  const isSame = (form) =>
    actionOf(form).split("#")[0] === draft.action.split("#")[0] &&
    visitorOf(form) === draft.visitor &&
    ["id", "kind", "target"].every((name) => fieldOf(form, name)?.value === values.get(name));
  const form = postedForms().find(isSame);
  const isDone = draft.progress === "done";
  const typed = [...(form?.querySelectorAll("input:not([type=hidden])[name], select, textarea") ?? [])];
  if (!form || (isDone && !typed.length)) return;
  for (const control of typed) {
    if (control.type === "checkbox") control.checked = values.get(control.name) === control.value;
    else if (values.has(control.name)) control.value = values.get(control.name);
  }
  for (const name of isDone ? ["formId"] : ORIGIN) {
    if (values.has(name) && fieldOf(form, name)) fieldOf(form, name).value = values.get(name);
  }
  lastForm = form;
  if (!draft.progress) return;
  form.dataset.progress = draft.progress;
  if (isDone) sayDone(form);
  else say(form, notice(SAID.unknown));
}

function sayDone(form) {
  say(form, notice(SAID.done, "good"));
  const begin = () => {
    const bytes = crypto.getRandomValues(new Uint8Array(32));
    const id = btoa(String.fromCharCode(...bytes)).slice(0, -1);
    fieldOf(form, "formId").value = id.replaceAll("+", "-").replaceAll("/", "_");
    delete form.dataset.progress;
    document.getElementById("refusal")?.remove();
  };
  form.addEventListener("input", begin, { once: true });
}

// Replies

async function post(url, body, purpose) {
  try {
    const headers = { Accept: "text/html", "Form-Script": purpose };
    const reply = await fetch(url, { method: "POST", body, headers, redirect: "manual" });
    const content = await reply.blob();
    const page = content.type.startsWith("text/html") ? parsed(await content.text()) : null;
    const isOwn =
      page?.querySelector("main#main") ||
      ["Form-Next", "Form-Progress", "Content-Disposition"].some((name) => reply.headers.has(name));
    return isOwn ? { headers: reply.headers, ok: reply.ok, content, page } : null;
  } catch {
    return null;
  }
}

function saveFile(form, reply) {
  const name = reply.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  // As JSON, some browsers would add .json to the name.
  const file = new Blob([reply.content], { type: "application/octet-stream" });
  const again = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: name,
    textContent: "If it did not arrive, save it again before you leave this page.",
  });
  again.click();
  const done = document.querySelector("[data-downloaded]");
  done.firstElementChild.append(` ${reply.headers.get("Form-Note")}`);
  done.append(again);
  [form.hidden, done.hidden] = [true, false];
  done.focus();
  // With the form's id, whoever uses this browser next could get the secret.
  sessionStorage.removeItem(history.state.draft);
  lastForm = null;
  fieldOf(form, "formId").value = "";
}

// Takes the reason from a page that stands in for a form's own, and the tokens for the next try.
function keep(form, page) {
  const box = page.getElementById("refusal");
  for (const name of ["csrf", "formId"]) {
    const value = page.querySelector(`main [name="${name}"]`)?.value;
    if (value && fieldOf(form, name)) fieldOf(form, name).value = value;
  }
  say(form, box);
  return box;
}

function showMain(main) {
  document.querySelector("main").replaceWith(main);
  document.title = main.dataset.title;
  lastForm = postedForms().find((form) => form.dataset.wasSent) ?? null;
  const place = ["[autofocus]", "#refusal"].map((each) => main.querySelector(each)).find(Boolean);
  (place ?? main).focus({ preventScroll: !place });
  if (!place) scrollTo(0, 0);
}

function showPage(form, reply, url) {
  const [old, main] = [document, reply.page].map((page) => page.querySelector("main"));
  const heading = (part) => part.querySelector("h1")?.textContent;
  [old.dataset.title, main.dataset.title] = [document.title, reply.page.title];
  for (const secret of form.querySelectorAll("[type=password]")) {
    const again = fieldOf(main, secret.name);
    if (again) again.value = secret.value;
  }
  const [address, anchor] = url.split("#");
  const isElsewhere = "carries" in form.dataset && address !== location.href;
  if (isElsewhere || (reply.ok && heading(old) !== heading(main))) {
    const { step } = history.state;
    earlierMains.splice(step, Infinity, old);
    history.pushState({ ...history.state, step: step + 1 }, "", isElsewhere ? address : null);
  }
  const next = [...main.querySelectorAll("form[method=post]")];
  if (next.length === 1) next[0].dataset.wasSent = "true";
  earlierMains[history.state.step] = main;
  showMain(main);
  prepare(main);
  if (anchor && reply.ok) document.getElementById(anchor)?.scrollIntoView();
}

async function send(form, url, extra) {
  const data = new FormData(form);
  if (extra?.name) data.append(extra.name, extra.value);
  const body = form.enctype === "multipart/form-data" ? data : new URLSearchParams(data);
  const changes = data.has("formId") && !["preview", "back", "browse"].includes(extra?.name);
  const wasInDoubt = form.dataset.progress === "unknown";
  form.dataset.wasSent = "true";
  if (changes) saveDraft(form, "unknown");
  let reply = await post(url, body, "send");
  const isAsked = !reply && changes;
  if (isAsked) reply = await post(url, body, "ask");
  if (!reply) return say(form, notice(changes ? SAID.unknown : SAID.harmless));
  const { headers, page } = reply;
  if (headers.has("Form-Progress")) return say(form, notice(SAID[headers.get("Form-Progress")]));
  if (headers.has("Content-Disposition")) return saveFile(form, reply);
  if (headers.has("Form-Next")) {
    if (changes) saveDraft(form, "done");
    if (form.closest("header")) sessionStorage.clear();
    if (form.closest("header")) lastForm = null;
    const next = new URL(headers.get("Form-Next"), url).href;
    // A load of the same URL would otherwise count as the same entry, with this draft.
    if (next === location.href) history.replaceState(null, "");
    if (next === location.href) lastForm = null;
    location.assign(next);
    return new Promise((resolve) => setTimeout(resolve, BUSY_MILLISECONDS));
  }
  const progress = page.getElementById("refusal")?.dataset.progress ?? "nothing";
  if (page.querySelector("[data-kept]")) {
    const box = keep(form, page);
    if (progress !== "nothing") return;
    if (wasInDoubt || isAsked) return box.append(notice(SAID.doubt).firstChild);
  }
  if (progress === "nothing") delete form.dataset.progress;
  saveDraft(form, page.querySelector("[data-done]") ? "done" : undefined);
  if (page.querySelector("[data-kept]")) return;
  if (form.dataset.progress === "done") sayDone(form);
  else document.getElementById("refusal")?.remove();
  showPage(form, reply, url);
}

// A table may be larger than memory, so the browser itself must save it. A refusal lands in a frame.
function sendForFile(form) {
  document.querySelectorAll("#refusal").forEach((old) => old.remove());
  const name = `download-${Math.random()}`;
  const frame = Object.assign(document.createElement("iframe"), { name, hidden: true });
  document.body.append(frame);
  frame.addEventListener("load", () => {
    const page = frame.contentDocument;
    if (page?.URL === "about:blank") return;
    if (page?.getElementById("refusal")) keep(form, page);
    else say(form, notice(SAID.harmless));
    form.ariaBusy = null;
    frame.remove();
  });
  form.setAttribute("target", name);
  setTimeout(() => (form.ariaBusy = null), BUSY_MILLISECONDS);
}

async function whileBusy(form, url, extra) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    await send(form, url, extra);
  } finally {
    form.ariaBusy = null;
  }
}

// Goes to another page of a list, and takes the ticks of this one along.
function browse(event, url) {
  const form = document.querySelector("form[data-carries]");
  if (!form?.querySelector(".lines :checked")) return;
  event.preventDefault();
  whileBusy(form, url, { name: "browse", value: "1" });
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post") {
    return browse(event, new URL(`?${new URLSearchParams(new FormData(form))}`, location.href).href);
  }
  if ("file" in form.dataset && !form.ariaBusy) {
    form.ariaBusy = "true";
    return sendForFile(form);
  }
  event.preventDefault();
  if (form.querySelector("[type=file]")?.files[0]?.size > Number(form.dataset.largest)) {
    return say(form, notice("That file is too large to be a profile. Choose the one that ends in .share."));
  }
  whileBusy(form, submitter?.hasAttribute("formaction") ? submitter.formAction : actionOf(form), submitter);
});

document.addEventListener(
  "click",
  (event) => {
    // The second half of a double click may land on the page that the first has brought.
    if (event.detail > 1 && event.target.closest("form[method=post] button")) return event.preventDefault();
    const link = event.target.closest("a[href]");
    if (link?.pathname === location.pathname && !link.hash) browse(event, link.href);
  },
  true,
);

document.addEventListener("input", ({ target }) => {
  if (target.form?.getAttribute("method") === "post") lastForm = target.form;
});

addEventListener("popstate", ({ state }) => {
  if (!state) return history.replaceState(entry, ""); // A link within the page was followed.
  const main = earlierMains[state.step];
  if (main && !main.isConnected) showMain(main);
  else if (!main && state.step !== entry.step) location.reload();
});

addEventListener("pagehide", () => lastForm?.isConnected && saveDraft(lastForm));
addEventListener("pageshow", (event) => event.persisted && location.reload());

const entry = history.state ?? { draft: `draft-${Math.random()}`, step: 0 };
const arrival = performance.getEntriesByType("navigation")[0]?.type;
history.replaceState(entry, "");
if (arrival !== "navigate") restoreDraft(arrival === "reload");
