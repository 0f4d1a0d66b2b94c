// Chooses the page, and keeps it honest: once it is not being renewed, nothing on it looks healthy.

import { $, NO_ANSWER, ZONE, address, el, explain, get, guardDownloads, patch, repeat, show, toast, when } from "./page.js";
import { openOverview } from "./overview.js";
import { openIdler } from "./idler.js";
import { openLog } from "./log.js";

const POLL_MS = 1000;
const LOST_MS = 3000;

// A page gives the function that reads its state, and the one that draws it.
function openEvents() {
  show("events");
  openLog();
  return { read: () => get("api/status"), draw: (state) => ($("training").hidden = !state.clips) };
}

const name = location.pathname.split("/").pop();
const page = ({ idler: openIdler, events: openEvents }[name] ?? openOverview)();
document.querySelector(`nav a[href="${name || "./"}"]`)?.setAttribute("aria-current", "page");
$("to-planner").href = address("planner", { zone: ZONE });
guardDownloads();

let state, failure, liveAt;
let answered = -Infinity; // by this browser's steady clock: the two machines' dates may differ

function draw() {
  const silent = performance.now() - answered > LOST_MS;
  const lost = silent || !state.healthy;
  const cause = silent ? (failure ?? NO_ANSWER) : `The ${state.is_hub ? "hub" : "diagnosis"} has hung or cannot keep up.`;
  if (!lost) liveAt = Date.now();
  document.body.classList.toggle("lost", lost);
  $("lost").hidden = !lost;
  const since = liveAt ? ` Last live: ${when(liveAt)}.` : "";
  patch($("lost"), lost && [el("b", {}, "No live data. "), cause + since]);
  patch($("link"), lost ? "Not live" : ["Live", el("span", {}, `, ${when(liveAt)}`)]);
  if (!state) return;

  document.title = `${lost ? "NOT LIVE: " : state.alarms ? `(${state.alarms}) Alarm: ` : ""}${state.site} · idlerwatch`;
  $("site").textContent = state.is_hub ? `${state.site}, all PCs` : state.site;
  patch($("problems"), state.problems.map((problem) => el("p", {}, problem)));
  if ($("label-filter")) $("label-filter").hidden = !state.clips;
  page.draw({ ...state, lost });
}

// Leaving for a server that is down would swap this page, which recovers, for an error that does not.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a:not([download])");
  if (failure !== NO_ANSWER || link?.origin !== location.origin) return;
  event.preventDefault();
  toast(NO_ANSWER);
});

repeat(POLL_MS, async () => {
  try {
    state = await page.read();
    [answered, failure] = [performance.now(), null];
  } catch (error) {
    failure = explain(error);
  }
  draw();
});
// A hidden tab's timers are slowed, so what it shows on return may be old.
document.addEventListener("visibilitychange", () => state && !document.hidden && draw());
