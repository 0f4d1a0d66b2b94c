// Building pages and talking to the server. Text reaches the page only as text nodes.

const TIMEOUT_MS = 3000;
const ACTION_TIMEOUT_MS = 30_000; // for what a person asks for, which may wait for the disk
const TOAST_MS = 6000;

export const $ = (id) => document.getElementById(id);

export function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

// Children may be nested lists, and may be `false` or empty for parts that are left out.
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// Change only what differs, so that an update never interrupts a click, a menu or a playing clip.
// Nodes are matched by `data-key`, or else by position.
export function patch(parent, ...children) {
  const old = [...parent.childNodes];
  const byKey = new Map(old.map((node, index) => [node.dataset?.key ?? index, node]));
  const wanted = present(children).map((child, index) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const key = fresh.dataset?.key;
    const match = byKey.get(key ?? index);
    byKey.delete(key);
    if (!match) return fresh;
    if (match.isEqualNode(fresh)) return match;
    if (key) copyAttributes(fresh, match);
    else if (!match.cloneNode().isEqualNode(fresh.cloneNode())) return fresh;
    patch(match, ...fresh.childNodes);
    return match;
  });
  const kept = new Set(wanted);
  for (const node of old) if (!kept.has(node)) node.remove();
  arrange(parent, wanted);
}

function copyAttributes(from, to) {
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes)
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
}

// A node that is moved loses the keyboard's focus, so the others are moved around it.
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function addTemplate(template) {
  document.querySelector("main").append($(template).content.cloneNode(true));
}

export const address = (path, query) => `${path}?${new URLSearchParams(query)}`;

class ServerError extends Error {}

async function request(url, options) {
  // Against `location`, which unlike the page's own address never holds a password.
  const response = await fetch(new URL(url, location.origin + location.pathname), options);
  if (!response.ok) throw new ServerError(await response.text());
  return response;
}

export const getJson = async (path, query = {}) =>
  (await request(address(path, query), { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

export const NO_ANSWER = "idlerwatch does not answer.";
export const errorWords = (error) => (error instanceof ServerError ? error.message : NO_ANSWER);

let toastTimer;
export function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), TOAST_MS);
}

// Returns why the change failed, or nothing.
export async function postChange(path, body, done) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  try {
    await request(path, { ...options, signal: AbortSignal.timeout(ACTION_TIMEOUT_MS) });
    toast(done);
  } catch (error) {
    const failure = `Not saved. ${errorWords(error)}`;
    toast(failure);
    return failure;
  }
}

// Wraps a handler so that a second click does nothing while the first is being served.
export function oneAtATime(task) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    await task(event).finally(() => (busy = false));
  };
}

// A download that fails must not replace the page, so each is first tried, and then left to the
// browser.
export function guardDownloads() {
  const download = oneAtATime(async (event) => {
    const link = event.target.closest("a");
    try {
      const signal = AbortSignal.timeout(ACTION_TIMEOUT_MS);
      const trial = await request(link.getAttribute("href"), { signal });
      await trial.body.cancel();
      el("a", { href: link.href, download: "" }).click();
    } catch (error) {
      toast(`Nothing was exported. ${errorWords(error)}`);
    }
  });
  document.addEventListener("click", (event) => {
    if (event.target.closest("a[download]")) download(event);
  });
}

export async function repeat(period_ms, task) {
  for (;;) {
    await task().catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, period_ms));
  }
}

const DATE = new Intl.DateTimeFormat([], {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});
export const formatTime = (time) => DATE.format(new Date(time));
export const ZONE = DATE.resolvedOptions().timeZone;

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
