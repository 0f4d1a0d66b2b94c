// One idler: the verdict, its detectors and the evidence.

import {
  $,
  addTemplate,
  el,
  errorWords,
  getJson,
  oneAtATime,
  patch,
  postChange,
  repeat,
} from "./page.js";
import { openLog } from "./log.js";
import { prefetchPlots, spectrogramPlot, spectrumPlot, trendPlot } from "./plots.js";
import { description, facts, notLive, notices, severityMeter, status } from "./verdict.js";

const TREND_MS = 10_000;
const GONE = "No idler of this name is being watched now. Any history that it left is below.";

export function openIdler() {
  addTemplate("idler");
  prefetchPlots();
  const query = new URLSearchParams(location.search);
  const idlerKey = { conveyor: query.get("conveyor") ?? "", idler: query.get("idler") ?? "" };
  $("name").textContent = `${idlerKey.conveyor} / ${idlerKey.idler}`;
  const spectrum = spectrumPlot($("spectrum"));
  const spectrogram = spectrogramPlot($("spectrogram"));
  let firstDraw = true;

  function draw(state) {
    if (firstDraw) {
      openTrend(idlerKey, state.is_hub);
      // Only now, or the sections above would move the log under a click.
      openButtons(idlerKey, openLog(idlerKey));
    }
    firstDraw = false;
    const live = !state.lost;
    const verdict = state.verdict && (live ? state.verdict : notLive(state.verdict));
    const hasSound = verdict && !state.is_hub;
    patch(
      $("verdict"),
      verdict
        ? [status(verdict), description(verdict, notices(verdict)), severityMeter(verdict)]
        : GONE,
    );
    patch($("facts"), verdict && facts(verdict));
    patch($("detectors"), live && state.detectors?.map(detector));
    $("live").hidden = $("replace").hidden = !hasSound;
    $("record").hidden = !hasSound || !state.clips;
    Object.assign($("at-its-pc"), {
      hidden: !state.page_on_its_pc,
      href: state.page_on_its_pc ?? "",
    });
    if (!hasSound) return;

    const heard = !["stopped", "unknown"].includes(verdict.condition);
    $("replace").disabled = !live;
    Object.assign($("record"), {
      disabled: !heard,
      title: heard ? "" : "A clip needs a running belt that is being heard",
    });
    const missing = live ? verdict.sensor_words : "No live data";
    spectrogram(live && state.spectrogram, missing || "No sound yet");
    spectrum(heard && state.spectrum, missing || "It needs some seconds of a running belt");
  }
  return { read: () => getJson("api/idler", idlerKey), draw };
}

function openButtons(idlerKey, refreshLog) {
  $("record").onclick = oneAtATime(() =>
    postChange("api/record", idlerKey, "Recorded: see Events, below.").then(refreshLog),
  );
  $("replace").onclick = () => {
    $("replacing-failed").hidden = true;
    $("replacing").showModal();
  };
  $("cancel").onclick = () => $("replacing").close();
  $("replacing").onsubmit = oneAtATime(async () => {
    const failure = await postChange(
      "api/replaced",
      { ...idlerKey, note: $("note").value },
      "The baseline is reset.",
    );
    Object.assign($("replacing-failed"), { hidden: !failure, textContent: failure ?? "" });
    if (failure) return; // the dialog stays open, with the note in it
    $("note").value = "";
    $("replacing").close();
    refreshLog();
  });
}

const detector = ({ detector, opinion, detail, suspects }) =>
  el(
    "div",
    { class: suspects ? "detector suspects" : "detector" },
    el("span", { class: "muted" }, detector),
    el("b", {}, opinion),
    el("span", { class: "muted" }, detail),
  );

// A hub keeps no steps short enough for the hour's view.
function openTrend(idlerKey, isHub) {
  if (isHub) {
    $("span").firstElementChild.remove();
    $("span").firstElementChild.ariaPressed = true;
  }
  const plot = trendPlot($("trend"));
  const chosen = (id) => $(id).querySelector("[aria-pressed=true]").value;

  async function refresh() {
    const span = chosen("span");
    try {
      const trend = await getJson("api/trend", { ...idlerKey, span });
      if (span !== chosen("span")) return;
      plot(
        trend.steps.length && { ...trend, measure: chosen("measure") },
        "Nothing recorded in this time",
      );
    } catch (error) {
      plot(null, errorWords(error));
    }
  }

  for (const button of document.querySelectorAll(".tabs button")) {
    button.onclick = () => {
      for (const other of button.parentNode.children) other.ariaPressed = other === button;
      refresh();
    };
  }
  repeat(TREND_MS, refresh);
}
