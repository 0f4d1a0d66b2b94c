// Opens the page that the address names, and polls for it.
// Without live data, nothing is shown as OK.

import {
  $,
  NO_ANSWER,
  ZONE,
  addTemplate,
  address,
  el,
  errorWords,
  formatTime,
  getJson,
  guardDownloads,
  patch,
  repeat,
  toast,
} from "./page.js";
import { openOverview } from "./overview.js";
import { openIdler } from "./idler.js";
import { openLog } from "./log.js";

const POLL_MS = 1000;
const LOST_MS = 3000; // one slow or missed answer is not an outage

// A page gives the function that reads its state, and the one that draws it.
function openEvents() {
  openLog();
  addTemplate("training-data");
  return {
    read: () => getJson("api/status"),
    draw(state) {
      $("training").hidden = !state.clips;
    },
  };
}

const name = location.pathname.split("/").pop();
const openPage = { idler: openIdler, events: openEvents }[name] ?? openOverview;
const page = openPage();
document.querySelector(`nav a[href="${name || "./"}"]`)?.setAttribute("aria-current", "page");
$("to-planner").href = address("planner", { zone: ZONE });
guardDownloads();

let state, failure, liveAt;
let answered = -Infinity; // by this browser's steady clock: the two machines' dates may differ

function causeOfLoss(silent) {
  if (silent) return failure ?? NO_ANSWER;
  return `The ${state.is_hub ? "hub" : "diagnosis"} has hung or cannot keep up.`;
}

function titlePrefix(lost) {
  if (lost) return "NOT LIVE: ";
  return state.alarms ? `(${state.alarms}) Alarm: ` : "";
}

function draw() {
  const silent = performance.now() - answered > LOST_MS;
  const lost = silent || !state.healthy;
  if (!lost) liveAt = Date.now();
  document.body.classList.toggle("lost", lost);
  $("lost").hidden = !lost;
  const since = liveAt ? ` Last live: ${formatTime(liveAt)}.` : "";
  patch($("lost"), lost && [el("b", {}, "No live data. "), causeOfLoss(silent) + since]);
  patch($("link"), lost ? "Not live" : ["Live", el("span", {}, `, ${formatTime(liveAt)}`)]);
  if (!state) return;

  document.title = `${titlePrefix(lost)}${state.site} · idlerwatch`;
  $("site").textContent = state.is_hub ? `${state.site}, all PCs` : state.site;
  patch(
    $("problems"),
    state.problems.map((problem) => el("p", {}, problem)),
  );
  page.draw({ ...state, lost });
  if ($("label-filter")) $("label-filter").hidden = !state.clips;
}

// While the server is down, links are blocked: this page recovers by itself, but the browser's
// error page would not.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a:not([download])");
  if (failure !== NO_ANSWER || link?.origin !== location.origin) return;
  event.preventDefault();
  toast(NO_ANSWER);
});

repeat(POLL_MS, async () => {
  try {
    state = await page.read();
    answered = performance.now();
    failure = null;
  } catch (error) {
    failure = errorWords(error);
  }
  draw();
});
// A hidden tab's timers are slowed, so what it shows on return may be old.
document.addEventListener("visibilitychange", () => {
  if (state && !document.hidden) draw();
});
