// How a verdict looks, wherever it appears.

import { address, el, formatTime } from "./page.js";

export const CONDITION_NAMES = {
  alarm: "Alarm",
  watch: "Watch",
  unknown: "Unknown",
  stopped: "Stopped",
  ok: "OK",
};

export const shownCondition = (verdict) => verdict.standing ?? verdict.condition;
export const idlerAddress = ({ conveyor, idler }) => address("idler", { conveyor, idler });
export const symbol = (condition) => el("i", { class: `symbol ${condition}` });

// A verdict as it is shown while the page gets no live data: unknown, with any watch or alarm held.
export const notLive = (verdict) => ({
  ...verdict,
  condition: "unknown",
  held: verdict.standing,
  sensor_words: "",
  speed_words: "",
  reason: "No live verdict.",
});

// A held alarm keeps its symbol, with a small one for `stopped` or `unknown` on its corner.
export const conditionSign = (verdict) =>
  el(
    "span",
    { class: "sign" },
    symbol(shownCondition(verdict)),
    verdict.held && symbol(verdict.condition),
  );

export const status = (verdict) =>
  el("span", { class: "status" }, conditionSign(verdict), CONDITION_NAMES[shownCondition(verdict)]);

export const severityMeter = ({ standing, severity }) =>
  el(
    "span",
    { class: "meter", title: "Severity, from 0 to 100" },
    standing && [el("i", { style: `--fill: ${severity}%` }), severity],
  );

export const tag = (text, kind = "") => text && el("span", { class: `tag ${kind}` }, text);

export const heldWords = ({ held, condition }) =>
  held && `Held: ${condition === "stopped" ? "the belt is stopped" : "not heard"}`;

const headline = (finding, { lead, tags }) =>
  el(
    "div",
    { class: "bar headline" },
    lead,
    finding.fault_words && el("b", {}, finding.fault_words),
    finding.place_words && el("span", { class: "place" }, finding.place_words),
    tag(finding.trend),
    tag(finding.source && `Louder at ${finding.source}`),
    tags,
  );

const details = (...parts) => el("div", { class: "muted" }, parts.filter(Boolean).join(" "));
const sinceWords = ({ since }) => since && `First seen ${formatTime(since)}.`;

const further = (finding) =>
  el(
    "div",
    { class: "further" },
    headline(finding, { lead: symbol(finding.condition) }),
    details(finding.reason, sinceWords(finding)),
  );

export const description = (verdict, ...more) =>
  el(
    "div",
    { class: "description" },
    headline(verdict, {
      tags: [
        tag(heldWords(verdict)),
        tag(verdict.sensor_words, "sensor"),
        tag(verdict.resumed && "Heard again, not new"),
      ],
    }),
    details(
      verdict.reason,
      sinceWords(verdict),
      verdict.also?.length && `Also heard by ${verdict.also.join(", ")}.`,
    ),
    verdict.further.map(further),
    more,
  );

// The state of the installation around one verdict, in a line.
export const facts = (verdict) =>
  [
    verdict.asset && `Asset ${verdict.asset}.`,
    verdict.microphone_m !== null && `Microphone at ${verdict.microphone_m} m.`,
    verdict.speed_words && `Speed ${verdict.speed_words}.`,
    verdict.learning && "Still learning its normal sound.",
  ]
    .filter(Boolean)
    .join(" ");

export const notices = (verdict) =>
  [verdict.plc_words && `${verdict.plc_words}.`, verdict.notice]
    .filter(Boolean)
    .map((text) => el("p", { class: "notice" }, text));
