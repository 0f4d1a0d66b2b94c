// The work list, beside a drawing of each conveyor.

import { $, el, get, patch, plural, show } from "./page.js";
import { conveyor } from "./belt.js";
import { prefetchPlots } from "./plots.js";
import { NAMES, account, meter, outdated, pageOf, shown, status, symbol } from "./verdict.js";

const FIRST_ROWS = 30;
const MORE_ROWS = 200;
const PHONE_ROWS = 5; // so that the belts below stay within reach
const RESORT_STEP = 10; // severity wanders by less than this from second to second
const CONDITIONS = Object.fromEntries(Object.keys(NAMES).map((name) => [name[0], name]));

export function openOverview() {
  show("overview");
  prefetchPlots();
  let layout = { id: "" };
  let rows = matchMedia("(max-width: 1100px)").matches ? PHONE_ROWS : FIRST_ROWS;
  let latest;
  const unfolded = new Set();

  async function read() {
    // More rows than are shown, so that the last one shown does not come and go.
    const state = await get("api/site", { layout: layout.id, rows: Math.min(rows + FIRST_ROWS, 10_000) });
    if (state.layout) layout = { id: state.layout_id, conveyors: state.layout };
    return state;
  }

  function draw(state) {
    latest = state;
    const lines = state.conveyors.map((line, index) => unpack(layout.conveyors[index], line, state.lost));
    const microphones = lines.flatMap((line) => line.microphones);
    drawCounts(microphones);
    drawWork(state, rows);
    const room = { width_px: $("conveyors").clientWidth, siteCount: microphones.length };
    patch($("conveyors"), lines.map((line) => conveyor(line, room, unfolded.has(line.name), () => {
      if (!unfolded.delete(line.name)) unfolded.add(line.name);
      draw(latest);
    })));
  }

  $("more-work").onclick = () => {
    rows += MORE_ROWS;
    draw(latest);
  };
  return { read, draw };
}

// One conveyor, from its layout and its state, with an object for each microphone.
function unpack({ name, idlers, at_m }, { conditions, held, sources, ...line }, lost) {
  const microphones = idlers.map((idler, number) => {
    const condition = CONDITIONS[conditions[number]];
    const standing = held[number] ?? (["alarm", "watch"].includes(condition) ? condition : null);
    const microphone = { conveyor: name, idler, at_m: at_m[number], condition, standing, held: held[number], source: sources[number] };
    return lost ? outdated(microphone) : microphone;
  });
  return { ...line, name, microphones, speed: lost ? "" : line.speed };
}

// Each microphone counts once: a held alarm is an alarm, and not also stopped or unknown.
function drawCounts(microphones) {
  patch($("counts"), Object.entries(NAMES).map(([condition, name]) => {
    const these = microphones.filter((microphone) => shown(microphone) === condition);
    const held = these.filter((microphone) => microphone.held).length;
    return el("span", { class: these.length ? "status" : "status none" },
      symbol(condition), `${these.length} ${name}${held ? ` (${held} held)` : ""}`);
  }));
}

function drawWork({ work, work_count, lost }, rows) {
  const jobs = steadied(work).slice(0, rows);
  const none = lost ? "Not known." : "No alarm, watch or sensor fault.";
  patch($("work"), jobs.length ? jobs.map((job) => row(lost ? outdated(job) : job)) : el("p", {}, none));
  $("work-count").textContent = work_count ? plural(work_count, "row") : "";
  const more = work_count - jobs.length;
  Object.assign($("more-work"), { hidden: !more, textContent: `Show ${Math.min(more, MORE_ROWS)} more` });
}

// Rows keep their order until a condition changes or a severity really moves.
let ranks = new Map();
let arrivals = 0;
function steadied(work) {
  const before = ranks;
  ranks = new Map();
  const jobs = work.map((job) => {
    let key = JSON.stringify([job.conveyor, job.idler, job.fault]);
    while (ranks.has(key)) key += "+";
    const old = before.get(key);
    const steady = old && Math.abs(old.severity - job.severity) < RESORT_STEP;
    ranks.set(key, steady ? old : { severity: job.severity, arrival: arrivals++ });
    return { ...job, key };
  });
  const level = (job) => Object.keys(NAMES).indexOf(job.standing ?? "unknown");
  return jobs.sort((a, b) => {
    const [first, second] = [ranks.get(a.key), ranks.get(b.key)];
    return level(a) - level(b) || second.severity - first.severity || first.arrival - second.arrival;
  });
}

const row = (job) =>
  el("a", { class: "row", href: pageOf(job), "data-key": job.key },
    status(job),
    el("span", {}, el("b", {}, `${job.conveyor} / ${job.idler}`), job.asset && [" ", el("span", { class: "muted" }, job.asset)]),
    meter(job),
    account(job));
