// The event log, with spectra to look at and clips to play and label.

import { $, ZONE, address, change, el, explain, get, patch, repeat, show, when } from "./page.js";
import { openFilters, spoken } from "./filters.js";
import { spectrumPlot } from "./plots.js";
import { account, facts, notices, pageOf, status } from "./verdict.js";

const REFRESH_MS = 3000;
const ACTIONS = { replaced: "Roller replaced", recorded: "Clip recorded" };

let speakers;
function player({ id, clip }) {
  const audio = el("audio", { controls: "", preload: "none", src: address("clip.flac", { id }) });
  const amplify = () => {
    speakers ??= new AudioContext();
    const amplifier = new GainNode(speakers, { gain: clip.gain });
    speakers.createMediaElementSource(audio).connect(amplifier).connect(speakers.destination);
  };
  audio.addEventListener("play", amplify, { once: true });
  audio.addEventListener("play", () => {
    speakers.resume();
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  });
  return audio;
}

let keptPlot;
async function showSpectrum({ id, conveyor, idler, time }) {
  keptPlot ??= spectrumPlot($("kept-spectrum"));
  $("kept-title").textContent = `${conveyor} / ${idler}: envelope spectrum at ${when(time)}`;
  keptPlot(null, "Loading");
  $("kept").showModal();
  try {
    await keptPlot(await get("api/spectrum", { id }));
  } catch (error) {
    keptPlot(null, explain(error));
  }
}

// `of` names one idler, or none for the whole site. Returns the function that reads the log again.
export function openLog(of = {}) {
  show("log");
  const filters = openFilters(of, refresh);
  let asked = 0;
  let shownFor;

  async function refresh() {
    const turn = ++asked;
    const { before, ...narrowed } = filters.current();
    const query = { ...of, ...narrowed, zone: ZONE };
    $("events-csv").href = address("export/events.csv", query);
    try {
      const log = await get("api/log", { routine: false, ...query, ...(before && { before }) });
      if (turn !== asked) return;
      shownFor = location.search;
      const none = Object.keys(narrowed).length ? "No event matches these filters." : "No events.";
      patch($("entries"), log.entries.length ? log.entries.map(row) : el("p", {}, none));
      Object.assign($("older"), { hidden: !log.older, onclick: () => turnTo({ ...narrowed, before: log.older }) });
      Object.assign($("latest"), { hidden: !before, onclick: () => turnTo(narrowed) });
      if ($("labelled")) $("labelled").textContent = `Labelled clips: ${log.labelled}.`;
    } catch (error) {
      // Entries stay true through an outage, but not under other filters.
      if (turn === asked && shownFor !== location.search) patch($("entries"), el("p", {}, explain(error)));
    }
  }

  function turnTo(values) {
    filters.go(values);
    $("log-section").scrollIntoView();
  }

  function row(entry) {
    const place = !of.idler && el("a", { href: pageOf(entry) }, `${entry.conveyor} / ${entry.idler}`);
    const story = entry.kind === "replaced"
      ? el("div", { class: "account" }, "The baseline was reset.", el("div", { class: "note" }, entry.note))
      : account(entry, el("div", { class: "muted" }, facts(entry)), notices(entry), evidence(entry));
    return el("div", { class: "row", "data-key": entry.id },
      el("div", {}, place, el("div", { class: "muted" }, when(entry.time))),
      entry.kind === "change" ? status(entry) : el("b", {}, ACTIONS[entry.kind]),
      story);
  }

  const evidence = (entry) =>
    (entry.clip || entry.has_spectrum || entry.at_its_pc) && el("div", { class: "bar clip", "data-key": "evidence" },
      entry.clip && [el("span", { class: "muted" }, `${entry.clip.seconds} s clip`), player(entry)],
      entry.has_spectrum && el("button", { onclick: () => showSpectrum(entry) }, "Spectrum"),
      entry.at_its_pc && el("a", { class: "muted", href: entry.at_its_pc }, "Evidence, on its own PC"),
      entry.clip && labelling(entry));

  function labelling({ id, clip, fault, standing }) {
    const set = (label, done) => change("api/label", { id, label }, done).then(refresh);
    const healthy = standing ? "False alarm" : "Healthy";
    if (clip.label) {
      return el("span", { class: "bar labelled" },
        el("b", {}, clip.label === "healthy" ? healthy : `Confirmed as ${spoken(clip.label)}`),
        el("button", { onclick: () => set(null, "The label is removed.") }, "Remove label"));
    }
    if (!clip.can_be_labelled) return el("span", { class: "muted" }, "Not an example: nothing was being heard.");
    const saved = "The clip is labelled, and will be kept.";
    const menu = el("select", { "aria-label": "The fault found", required: "" },
      el("option", { value: "" }, "choose a fault"),
      clip.faults.map((value) => el("option", { value, selected: value === fault && "" }, spoken(value))));
    const confirm = () => menu.reportValidity() && set(menu.value, saved);
    return el("span", { class: "bar" },
      el("span", { class: "joined" }, el("button", { onclick: confirm }, "Confirmed as"), menu),
      el("button", { onclick: () => set("healthy", saved) }, healthy));
  }

  repeat(REFRESH_MS, refresh);
  return refresh;
}
