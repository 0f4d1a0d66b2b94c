// The work list, beside a drawing of each conveyor.

import { $, addTemplate, el, getJson, patch, plural } from "./page.js";
import { conveyorSection } from "./belt.js";
import { prefetchPlots } from "./plots.js";
import {
  CONDITION_NAMES,
  description,
  idlerAddress,
  notLive,
  severityMeter,
  shownCondition,
  status,
  symbol,
} from "./verdict.js";

const FIRST_ROWS = 30;
const MORE_ROWS = 200;
const PHONE_ROWS = 5; // so that the belts below stay within reach
const RESORT_STEP = 10; // severity wanders by less than this from second to second
// The server sends each condition as its first letter.
const BY_INITIAL = Object.fromEntries(Object.keys(CONDITION_NAMES).map((name) => [name[0], name]));

export function openOverview() {
  addTemplate("overview");
  prefetchPlots();
  let layout = { id: "" };
  let rows = matchMedia("(max-width: 1100px)").matches ? PHONE_ROWS : FIRST_ROWS;
  let latest;
  const unfolded = new Set();

  async function read() {
    // More rows than are shown, so that the last one shown does not come and go.
    const state = await getJson("api/site", {
      layout: layout.id,
      rows: Math.min(rows + FIRST_ROWS, 10_000),
    });
    if (state.layout) layout = { id: state.layout_id, conveyors: state.layout };
    return state;
  }

  function draw(state) {
    latest = state;
    const conveyors = state.conveyors.map((conveyor, index) =>
      unpack(layout.conveyors[index], conveyor, state.lost),
    );
    const microphones = conveyors.flatMap((conveyor) => conveyor.microphones);
    drawCounts(microphones);
    drawWork(state, rows);
    const room = { width_px: $("conveyors").clientWidth, siteCount: microphones.length };
    const sections = conveyors.map((conveyor) =>
      conveyorSection(conveyor, room, unfolded.has(conveyor.name), () => toggleList(conveyor.name)),
    );
    patch($("conveyors"), sections);
  }

  function toggleList(name) {
    if (unfolded.has(name)) unfolded.delete(name);
    else unfolded.add(name);
    draw(latest);
  }

  $("more-work").onclick = () => {
    rows += MORE_ROWS;
    draw(latest);
  };
  return { read, draw };
}

// One conveyor, from its layout and its state, with an object for each microphone.
function unpack({ name, idlers, at_m }, { conditions, held, sources, ...conveyor }, lost) {
  const microphones = idlers.map((idler, number) => {
    const condition = BY_INITIAL[conditions[number]];
    const standing = held[number] ?? (["alarm", "watch"].includes(condition) ? condition : null);
    const microphone = {
      conveyor: name,
      idler,
      at_m: at_m[number],
      condition,
      standing,
      held: held[number],
      source: sources[number],
    };
    return lost ? notLive(microphone) : microphone;
  });
  return { ...conveyor, name, microphones, speed: lost ? "" : conveyor.speed };
}

// Each microphone counts once: a held alarm is an alarm, and not also stopped or unknown.
function drawCounts(microphones) {
  patch(
    $("counts"),
    Object.entries(CONDITION_NAMES).map(([condition, name]) => {
      const these = microphones.filter((microphone) => shownCondition(microphone) === condition);
      const held = these.filter((microphone) => microphone.held).length;
      return el(
        "span",
        { class: these.length ? "status" : "status none" },
        symbol(condition),
        `${these.length} ${name}${held ? ` (${held} held)` : ""}`,
      );
    }),
  );
}

function drawWork({ work, work_count, lost }, rows) {
  const items = inSteadyOrder(work).slice(0, rows);
  const none = lost ? "Not known." : "No alarm, watch or sensor fault.";
  patch(
    $("work"),
    items.length ? items.map((item) => row(lost ? notLive(item) : item)) : el("p", {}, none),
  );
  $("work-count").textContent = work_count ? plural(work_count, "row") : "";
  const more = work_count - items.length;
  Object.assign($("more-work"), {
    hidden: !more,
    textContent: `Show ${Math.min(more, MORE_ROWS)} more`,
  });
}

// Rows keep their order until a condition changes or a severity really moves.
let ranks = new Map();
let arrivals = 0;
function inSteadyOrder(work) {
  const before = ranks;
  ranks = new Map();
  const items = work.map((item) => {
    let key = JSON.stringify([item.conveyor, item.idler, item.fault]);
    while (ranks.has(key)) key += "+"; // one microphone may hear the same fault in two rollers
    const old = before.get(key);
    const steady = old && Math.abs(old.severity - item.severity) < RESORT_STEP;
    ranks.set(key, steady ? old : { severity: item.severity, arrival: arrivals++ });
    return { ...item, key };
  });
  const level = (item) => Object.keys(CONDITION_NAMES).indexOf(item.standing ?? "unknown");
  return items.sort((a, b) => {
    const [first, second] = [ranks.get(a.key), ranks.get(b.key)];
    return (
      level(a) - level(b) || second.severity - first.severity || first.arrival - second.arrival
    );
  });
}

const row = (item) =>
  el(
    "a",
    { class: "row", href: idlerAddress(item), "data-key": item.key },
    status(item),
    el(
      "span",
      {},
      el("b", {}, `${item.conveyor} / ${item.idler}`),
      item.asset && [" ", el("span", { class: "muted" }, item.asset)],
    ),
    severityMeter(item),
    description(item),
  );
