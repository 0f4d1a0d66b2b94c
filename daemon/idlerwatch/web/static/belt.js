// One conveyor: to scale where its microphones have places, with each failing frame marked.

import { el, plural } from "./page.js";
import {
  CONDITION_NAMES,
  conditionSign,
  heldWords,
  idlerAddress,
  shownCondition,
  symbol,
  tag,
} from "./verdict.js";

const MARGINS_PX = 82; // the section's padding and the belt's margins
const SIGN_PX = 34; // the least room for a microphone's sign and name
const LABEL_PX = 76; // a fault's label
const RULER_PX = 70; // the least room for a number on the ruler
const TIERS = 3; // of fault labels. Faults that find no room keep their mark on the belt.
const MOST_NAMED = { conveyor: 64, site: 400 }; // more microphones than these are drawn as ticks
// In drawing order. Ticks differ in length as well as in colour.
const TICKS = {
  ok: { colour: "--normal", length: 6, width: 1 },
  stopped: { colour: "--normal", length: 3, width: 1 },
  unknown: { colour: "--unknown", length: 11, width: 3 },
  watch: { colour: "--watch", length: 15, width: 3 },
  alarm: { colour: "--alarm", length: 20, width: 3 },
};

// `listOpen` says whether the list under the drawing is unfolded, and `toggleList` changes that.
export function conveyorSection(conveyor, { width_px, siteCount }, listOpen, toggleList) {
  const { microphones } = conveyor;
  const placed = microphones.filter((microphone) => microphone.at_m !== null);
  const unplaced = microphones.filter((microphone) => microphone.at_m === null);
  const few = microphones.length <= MOST_NAMED.conveyor && siteCount <= MOST_NAMED.site;
  const section = (...parts) =>
    el("section", { "data-key": conveyor.name }, heading(conveyor), parts, notices(conveyor));
  const list = (listed) => listed.length > 0 && microphoneList(listed, microphones);
  if (few && !placed.length) return section(list(microphones));

  const belt_px = width_px - MARGINS_PX;
  const scale = placed.length ? scaleOf(placed, conveyor.faults) : null;
  const belt = (microphoneLane) =>
    el(
      "div",
      { class: "belt", "data-key": "belt" },
      faultLane(conveyor, scale, belt_px),
      microphoneLane,
      scale && ruler(scale, belt_px),
    );
  const cell_px = scale ? Math.min(MARGINS_PX, belt_px * narrowestGap(placed, scale)) : 0;
  if (few && cell_px >= SIGN_PX)
    return section(belt(namedLane(placed, scale, cell_px)), list(unplaced));

  // There is no room for names on the belt, so they go into a list that can be unfolded.
  const button = el(
    "button",
    { class: "unfold", "data-key": "unfold", "aria-expanded": `${listOpen}`, onclick: toggleList },
    `${listOpen ? "Hide" : "Show"} ${plural(microphones.length, "microphone")}`,
  );
  const alwaysListed = scale ? unplaced : [];
  return section(
    belt(tickLane(scale ? placed : microphones, scale)),
    button,
    list(listOpen ? microphones : alwaysListed),
  );
}

function heading({ name, microphones, speed, learning, plc }) {
  const some = (condition) => microphones.some((microphone) => microphone.condition === condition);
  const unknown = microphones.filter((microphone) => microphone.condition === "unknown").length;
  return el(
    "div",
    { class: "bar" },
    el("h2", {}, name),
    tag(some("stopped") && !some("ok") && "Belt stopped"),
    tag(unknown > 0 && `${unknown} of ${microphones.length} unknown`, "sensor"),
    plc.map((words) => tag(words, "sensor")),
    tag(learning > 0 && `${learning} still learning`),
    speed && el("span", { class: "muted" }, speed),
  );
}

const notices = ({ name, notices, more_notices }) => [
  notices.map(({ text, idler, count }) =>
    el(
      "p",
      { class: "notice" },
      el("a", { href: idlerAddress({ conveyor: name, idler }) }, idler),
      count > 1 && ` and ${count - 1} more`,
      `: ${text}`,
    ),
  ),
  more_notices > 0 &&
    el(
      "p",
      { class: "notice" },
      `${plural(more_notices, "further notice")}, on the idlers' own pages.`,
    ),
];

// The stretch that is drawn, and `share`, which gives a place as a part of its length.
function scaleOf(placed, faults) {
  const ends_m = [
    placed[0].at_m,
    placed.at(-1).at_m,
    ...faults.flatMap(({ at_m, error_m }) => [at_m - error_m, at_m + error_m]),
  ];
  let [from_m, to_m] = [Math.min(...ends_m), Math.max(...ends_m)];
  if (to_m - from_m < 1) [from_m, to_m] = [from_m - 3, to_m + 3];
  return {
    from_m,
    to_m,
    length_m: to_m - from_m,
    share: (at_m) => (at_m - from_m) / (to_m - from_m),
  };
}

const narrowestGap = (placed, { share }) =>
  Math.min(
    1,
    ...placed
      .slice(1)
      .map((microphone, index) => share(microphone.at_m) - share(placed[index].at_m)),
  );

const percent = (share) => `${(100 * share).toFixed(3)}%`;

// Each fault is a bar as long as its uncertainty, under a pin with its place.
// The worst are labelled first.
function faultLane({ name, faults }, scale, belt_px) {
  const taken = Array.from({ length: TIERS }, () => []);
  const marks = (scale ? faults : []).map(({ idler, at_m, error_m, standing, words }) => {
    const share = scale.share(at_m);
    const style = `--at: ${percent(share)}; --colour: var(--${standing})`;
    const tier = taken.findIndex((shares) =>
      shares.every((other) => Math.abs(other - share) * belt_px > LABEL_PX),
    );
    taken[tier]?.push(share);
    const attributes = {
      href: idlerAddress({ conveyor: name, idler }),
      title: words,
      "aria-label": `${CONDITION_NAMES[standing]}. ${words}`,
    };
    return [
      el("i", {
        class: "reach",
        title: words,
        style: `${style}; --width: ${percent((2 * error_m) / scale.length_m)}`,
      }),
      tier >= 0 &&
        el(
          "a",
          {
            class: "fault",
            "data-key": `${idler} ${at_m}`,
            style: `${style}; --tier: ${tier}`,
            ...attributes,
          },
          el("span", {}, symbol(standing), `${+at_m.toFixed(1)} m`),
        ),
    ];
  });
  const tiers = taken.filter((shares) => shares.length).length;
  return el(
    "div",
    { class: "lane faults", "data-key": "faults", style: `--tiers: ${tiers}` },
    marks.reverse(),
  );
}

const namedLane = (placed, { share }, cell_px) =>
  el(
    "div",
    { class: "lane named", "data-key": "named", style: `--cell: ${Math.round(cell_px)}px` },
    placed.map((microphone) =>
      microphoneLink(microphone, placed, `--at: ${percent(share(microphone.at_m))}`),
    ),
  );

// One path for each condition, however many microphones there are. A click opens the nearest.
function tickLane(microphones, scale) {
  const shares = microphones.map(({ at_m }, index) =>
    scale ? scale.share(at_m) : index / Math.max(1, microphones.length - 1),
  );
  const drawing = svg("svg", {
    class: "ticks",
    viewBox: "0 0 1000 20",
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  for (const [condition, { colour, length, width }] of Object.entries(TICKS)) {
    const strokes = shares.filter((_, index) => shownCondition(microphones[index]) === condition);
    const d = strokes.map((share) => `M${(1000 * share).toFixed(1)} 0v${length}`).join("");
    if (d)
      drawing.append(
        svg("path", {
          class: `tick-${condition}`,
          d,
          style: `stroke: var(${colour}); stroke-width: ${width}`,
        }),
      );
  }
  drawing.dataset.key = JSON.stringify([
    microphones.map(({ idler }) => idler),
    scale?.from_m,
    scale?.to_m,
  ]);
  drawing.onclick = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const distances = shares.map((share) => Math.abs(left + share * width - clientX));
    el("a", { href: idlerAddress(microphones[distances.indexOf(Math.min(...distances))]) }).click();
  };
  return drawing;
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function ruler({ from_m, to_m, length_m, share }, belt_px) {
  const least_m = (length_m * RULER_PX) / Math.max(belt_px, RULER_PX);
  const decade_m = 10 ** Math.floor(Math.log10(least_m));
  const step_m = [1, 2, 5, 10].map((n) => n * decade_m).find((step) => step >= least_m);
  const marks = [];
  for (let n = Math.ceil(from_m / step_m); n * step_m <= to_m && marks.length < 100; n++) {
    marks.push(
      el("span", { style: `--at: ${percent(share(n * step_m))}` }, `${+(n * step_m).toFixed(2)} m`),
    );
  }
  return el("div", { class: "lane ruler" }, marks);
}

function microphoneList(listed, neighbours) {
  const longest = Math.max(...listed.map(({ idler }) => idler.length));
  const cell_px = Math.min(Math.max(7 * longest + 10, 48), 110);
  return el(
    "div",
    {
      class: "microphones",
      "data-key": "list",
      style: `--cell: ${cell_px}px; --count: ${listed.length}`,
    },
    listed.map((microphone) => microphoneLink(microphone, neighbours)),
  );
}

// Points to the neighbour at which this microphone's fault is louder, if there is one.
function louderArrow(microphone, neighbours) {
  const louder = neighbours.findIndex((other) => other.idler === microphone.source);
  if (louder < 0) return null;
  const word = el("span", {}, "louder");
  return louder < neighbours.indexOf(microphone) ? ["← ", word] : [word, " →"];
}

function microphoneLink(microphone, neighbours, style) {
  const { idler, source } = microphone;
  const words = [
    CONDITION_NAMES[shownCondition(microphone)],
    heldWords(microphone),
    source && `Louder at ${source}`,
  ];
  const title = `${idler}: ${words.filter(Boolean).join(". ")}`;
  const arrow = louderArrow(microphone, neighbours);
  const kind = ["ok", "stopped"].includes(shownCondition(microphone)) ? "idler" : "idler abnormal";
  return el(
    "a",
    {
      class: kind,
      "data-key": idler,
      href: idlerAddress(microphone),
      title,
      "aria-label": title,
      style,
    },
    conditionSign(microphone),
    el("small", {}, idler),
    arrow && el("small", {}, arrow),
  );
}
