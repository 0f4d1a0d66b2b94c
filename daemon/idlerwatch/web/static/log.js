// The event log, with spectra to look at and clips to play and label.

import {
  $,
  ZONE,
  addTemplate,
  address,
  el,
  errorWords,
  formatTime,
  getJson,
  patch,
  postChange,
  repeat,
} from "./page.js";
import { nameWords, openFilters } from "./filters.js";
import { spectrumPlot } from "./plots.js";
import { description, facts, idlerAddress, notices, status } from "./verdict.js";

const REFRESH_MS = 3000;
const ACTIONS = { replaced: "Roller replaced", recorded: "Clip recorded" };

let audioContext;
function player({ id, clip }) {
  const audio = el("audio", { controls: "", preload: "none", src: address("clip.flac", { id }) });
  const amplify = () => {
    audioContext ??= new AudioContext();
    const amplifier = new GainNode(audioContext, { gain: clip.gain });
    audioContext
      .createMediaElementSource(audio)
      .connect(amplifier)
      .connect(audioContext.destination);
  };
  audio.addEventListener("play", amplify, { once: true });
  audio.addEventListener("play", () => {
    audioContext.resume();
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  });
  return audio;
}

let keptPlot;
async function showSpectrum({ id, conveyor, idler, time }) {
  keptPlot ??= spectrumPlot($("kept-spectrum"));
  $("kept-title").textContent = `${conveyor} / ${idler}: envelope spectrum at ${formatTime(time)}`;
  keptPlot(null, "Loading");
  $("kept").showModal();
  try {
    await keptPlot(await getJson("api/spectrum", { id }));
  } catch (error) {
    keptPlot(null, errorWords(error));
  }
}

// `idlerKey` names one idler, or none for the whole site.
// Returns the function that reads the log again.
export function openLog(idlerKey = {}) {
  addTemplate("log");
  const filters = openFilters(idlerKey, refresh);
  let latestRequest = 0;
  let shownFor;

  async function refresh() {
    const request = ++latestRequest;
    const { before, ...chosen } = filters.current();
    const query = { ...idlerKey, ...chosen, zone: ZONE };
    $("events-csv").href = address("export/events.csv", query);
    try {
      const log = await getJson("api/log", { routine: false, ...query, ...(before && { before }) });
      if (request !== latestRequest) return;
      shownFor = location.search;
      const none = Object.keys(chosen).length ? "No event matches these filters." : "No events.";
      patch($("entries"), log.entries.length ? log.entries.map(row) : el("p", {}, none));
      Object.assign($("older"), {
        hidden: !log.older,
        onclick: () => turnTo({ ...chosen, before: log.older }),
      });
      Object.assign($("latest"), { hidden: !before, onclick: () => turnTo(chosen) });
      if ($("labelled")) $("labelled").textContent = `Labelled clips: ${log.labelled}.`;
    } catch (error) {
      // Entries stay true through an outage, but not under other filters.
      if (request === latestRequest && shownFor !== location.search)
        patch($("entries"), el("p", {}, errorWords(error)));
    }
  }

  function turnTo(values) {
    filters.go(values);
    $("log-section").scrollIntoView();
  }

  function row(entry) {
    const place =
      !idlerKey.idler &&
      el("a", { href: idlerAddress(entry) }, `${entry.conveyor} / ${entry.idler}`);
    const details =
      entry.kind === "replaced"
        ? el(
            "div",
            { class: "description" },
            "The baseline was reset.",
            el("div", { class: "note" }, entry.note),
          )
        : description(
            entry,
            el("div", { class: "muted" }, facts(entry)),
            notices(entry),
            evidence(entry),
          );
    return el(
      "div",
      { class: "row", "data-key": entry.id },
      el("div", {}, place, el("div", { class: "muted" }, formatTime(entry.time))),
      entry.kind === "change" ? status(entry) : el("b", {}, ACTIONS[entry.kind]),
      details,
    );
  }

  const evidence = (entry) =>
    (entry.clip || entry.has_spectrum || entry.page_on_its_pc) &&
    el(
      "div",
      { class: "bar clip", "data-key": "evidence" },
      entry.clip && [el("span", { class: "muted" }, `${entry.clip.seconds} s clip`), player(entry)],
      entry.has_spectrum && el("button", { onclick: () => showSpectrum(entry) }, "Spectrum"),
      entry.page_on_its_pc &&
        el("a", { class: "muted", href: entry.page_on_its_pc }, "Evidence, on its own PC"),
      entry.clip && labelling(entry),
    );

  function labelling({ id, clip, fault, standing }) {
    const set = (label, done) => postChange("api/label", { id, label }, done).then(refresh);
    const healthy = standing ? "False alarm" : "Healthy";
    if (clip.label) {
      return el(
        "span",
        { class: "bar labelled" },
        el("b", {}, clip.label === "healthy" ? healthy : `Confirmed as ${nameWords(clip.label)}`),
        el("button", { onclick: () => set(null, "The label is removed.") }, "Remove label"),
      );
    }
    if (!clip.can_be_labelled)
      return el("span", { class: "muted" }, "Not an example: nothing was being heard.");
    const saved = "The clip is labelled, and will be kept.";
    const menu = el(
      "select",
      { "aria-label": "The fault found", required: "" },
      el("option", { value: "" }, "choose a fault"),
      clip.faults.map((value) =>
        el("option", { value, selected: value === fault && "" }, nameWords(value)),
      ),
    );
    const confirm = () => menu.reportValidity() && set(menu.value, saved);
    return el(
      "span",
      { class: "bar" },
      el("span", { class: "joined" }, el("button", { onclick: confirm }, "Confirmed as"), menu),
      el("button", { onclick: () => set("healthy", saved) }, healthy),
    );
  }

  repeat(REFRESH_MS, refresh);
  return refresh;
}
