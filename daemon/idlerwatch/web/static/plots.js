// The spectrum, spectrogram and trend, drawn in the browser by Bokeh.

import { el } from "./page.js";

const style = getComputedStyle(document.documentElement);
const colour = (name) => style.getPropertyValue(`--${name}`).trim();

const BOKEH = ["bokeh/bokeh.min.js", "bokeh/bokeh-api.min.js"];

export const prefetchPlots = () =>
  document.head.append(...BOKEH.map((href) => el("link", { rel: "prefetch", href })));

// Run only once the page's text has been painted, which it would hold up.
async function loadBokeh() {
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  for (const src of BOKEH) {
    await new Promise((onload, onerror) =>
      document.head.append(el("script", { src, onload, onerror })),
    );
  }
}
let loading;

// `build(figure)` adds the glyphs and returns the function that fills them.
// The result takes data, or nothing and the words to show in its place.
function lazyPlot(target, options, build) {
  target.dataset.empty = "Loading";
  let ready;
  async function prepare() {
    loading ??= loadBokeh();
    await loading;
    const figure = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both",
      tools: [],
      toolbar_location: null,
      x_range: [0, 1],
      y_range: [0, 1],
      background_fill_color: "#fff",
      border_fill_color: null,
      outline_line_color: colour("rule"),
      min_border_left: 50,
      min_border_right: 12,
      min_border_top: 8,
      ...options,
    });
    for (const axis of [...figure.xaxes, ...figure.yaxes]) {
      axis.setv({
        axis_line_color: null,
        minor_tick_line_color: null,
        major_tick_line_color: colour("normal"),
        major_tick_in: 0,
        major_label_text_color: colour("muted"),
        axis_label_text_color: colour("muted"),
        axis_label_text_font_style: "normal",
        axis_label_text_font_size: "12px",
      });
    }
    for (const grid of [...figure.xgrids, ...figure.ygrids]) grid.grid_line_color = "#eceef0";
    const fill = build(figure);
    let view;
    return (data) => {
      fill(data);
      view ??= Bokeh.Plotting.show(figure, target);
      return view;
    };
  }
  let calls = 0;
  return async (data, instead) => {
    const call = ++calls;
    if (!data) {
      target.dataset.empty = instead;
      return;
    }
    ready ??= prepare();
    const draw = await ready;
    if (call !== calls) return; // newer data came while Bokeh was loading
    await draw(data);
    if (call === calls) delete target.dataset.empty;
  };
}

const dataSource = (...names) =>
  new Bokeh.ColumnDataSource({ data: Object.fromEntries(names.map((n) => [n, []])) });
const fields = (...names) => Object.fromEntries(names.map((field) => [field, { field }]));
const toColumns = (source, rows) =>
  Object.fromEntries(
    Object.keys(source.data).map((name) => [name, rows.map((row) => row[name] ?? NaN)]),
  );

function hover(figure, line, tooltips, formatters = {}) {
  figure.add_tools(new Bokeh.HoverTool({ renderers: [line], mode: "vline", tooltips, formatters }));
}

export const spectrumPlot = (target) =>
  lazyPlot(target, { x_axis_label: "Hz", y_axis_label: "Times the noise floor" }, (figure) => {
    const curve = dataSource("x", "y");
    const marks = dataSource("x", "y", "text", "color", "line_width");
    figure.vspan(
      { field: "x" },
      { ...fields("color", "line_width"), line_dash: "dashed", line_alpha: 0.6, source: marks },
    );
    const line = figure.line({ ...fields("x", "y"), line_color: colour("ink"), source: curve });
    figure.text({
      ...fields("x", "y", "text", "color"),
      source: marks,
      x_offset: 2,
      text_font_size: "11px",
      text_baseline: "top",
      background_fill_color: "#fff",
      background_fill_alpha: 0.85,
    });
    hover(figure, line, [
      ["Hz", "@x{0.0}"],
      ["Height", "@y{0.0}"],
    ]);

    return ({ start_hz, step_hz, amplitudes, marks: lines }) => {
      const peak = Math.max(6, ...amplitudes);
      // The names need the top third. The scale moves in steps, so that it does not tremble.
      if (figure.y_range.end < 1.4 * peak || figure.y_range.end > 2.4 * peak)
        figure.y_range.end = 1.65 * peak;
      figure.x_range.end = 10 * Math.ceil((start_hz + step_hz * amplitudes.length) / 10);
      curve.data = { x: amplitudes.map((_, index) => start_hz + index * step_hz), y: amplitudes };
      let named = 0;
      marks.data = toColumns(
        marks,
        lines.map(({ frequency_hz, label, suspected }) => ({
          x: frequency_hz,
          y: figure.y_range.end * (0.99 - 0.068 * (label ? named++ : 0)),
          text: label,
          color: colour(suspected ? "alarm" : "muted"),
          line_width: suspected ? 1.5 : 1,
        })),
      );
    };
  });

export const spectrogramPlot = (target) =>
  lazyPlot(target, { x_axis_label: "Seconds", y_axis_label: "kHz" }, (figure) => {
    const source = dataSource("image", "x", "dw", "dh");
    const color_mapper = new Bokeh.LinearColorMapper({
      palette: Bokeh.Palettes.Greys256.toReversed(),
      low: 0,
      high: 255,
    });
    figure.image({ ...fields("image", "x", "dw", "dh"), y: 0, color_mapper, source });
    const { Uint8NDArray } = Bokeh.require("core/util/ndarray");

    return ({ shape, levels, seconds, top_khz }) => {
      const image = new Uint8NDArray(
        Uint8Array.from(atob(levels), (byte) => byte.charCodeAt(0)),
        shape,
      );
      figure.x_range.setv({ start: -seconds, end: 0 });
      figure.y_range.end = top_khz;
      source.data = { image: [image], x: [-seconds], dw: [seconds], dh: [top_khz] };
    };
  });

const MEASURES = {
  severity: { label: "Severity", least: 100 },
  envsi: { label: "ENVSI", least: 0.2 },
  baseline: { label: "dB above normal", least: 5 },
};
// The strip under the trend differs in height as well as in colour.
const STRIP = { alarm: 0.12, watch: 0.08, unknown: 0.05, stopped: 0.025 };
const UNKNOWN_SHARE = 0.05; // less, such as the seconds of a restart, does not mark a step

function stripCondition({ alarm_s, watch_s, ok_s, unknown_s, stopped_s }) {
  if (alarm_s) return "alarm";
  if (watch_s) return "watch";
  if (unknown_s > UNKNOWN_SHARE * (ok_s + stopped_s)) return "unknown";
  return stopped_s > ok_s ? "stopped" : null;
}

// Bokeh labels times as UTC, so each is shifted to read as local time.
const localMs = (time_s) => 1000 * time_s - 60_000 * new Date(1000 * time_s).getTimezoneOffset();

export const trendPlot = (target) =>
  lazyPlot(target, { x_axis_type: "datetime" }, (figure) => {
    const curve = dataSource("x", "y", "peak");
    const strip = dataSource("left", "right", "bottom", "top", "color");
    figure.xaxes[0].formatter.setv({
      minsec: "%H:%M:%S",
      minutes: "%H:%M",
      hours: "%H:%M",
      days: "%d %b",
      months: "%b %Y",
      context: null,
    });
    figure.line({
      x: { field: "x" },
      y: { field: "peak" },
      line_color: colour("normal"),
      source: curve,
    });
    const line = figure.line({
      ...fields("x", "y"),
      line_color: colour("ink"),
      line_width: 1.5,
      source: curve,
    });
    // A step between two gaps has no line, so each also gets a dot.
    figure.scatter({ ...fields("x", "y"), size: 1.5, color: colour("ink"), source: curve });
    figure.quad({ ...fields("left", "right", "bottom", "top", "color"), source: strip });
    const replaced = dataSource("x", "y", "text");
    figure.vspan(
      { field: "x" },
      { line_color: colour("replaced"), line_width: 2, line_dash: "dashed", source: replaced },
    );
    figure.text({
      ...fields("x", "y", "text"),
      source: replaced,
      color: colour("replaced"),
      x_offset: -4,
      text_align: "right",
      text_baseline: "top",
      text_font_size: "11px",
    });
    hover(
      figure,
      line,
      [
        ["Time", "@x{%d %b %Y %H:%M}"],
        ["Mean", "@y{0.[00]}"],
      ],
      { "@x": "datetime" },
    );

    return ({ steps, replaced_s, end_s, span_s, step_s, measure }) => {
      const top = Math.max(MEASURES[measure].least, ...steps.map((step) => step[measure]));
      // A history that is shorter than the span is stretched to fill the plot.
      const start_s = Math.min(steps[0].start_s, ...replaced_s, end_s - span_s / 12);
      figure.x_range.setv({ start: localMs(start_s), end: localMs(end_s) });
      figure.y_range.setv({ start: -0.16 * top, end: 1.04 * top });
      figure.yaxes[0].setv({ axis_label: MEASURES[measure].label, bounds: [0, top] });
      replaced.data = toColumns(
        replaced,
        replaced_s.map((time_s) => ({ x: localMs(time_s), y: top, text: "replaced" })),
      );
      curve.data = toColumns(
        curve,
        steps.flatMap((step, index) => {
          const x = localMs(Math.min(step.start_s + step_s / 2, end_s));
          const point = { x, y: step[measure], peak: step[`${measure}_peak`] };
          const follows = step.start_s - steps[index - 1]?.start_s === step_s;
          return follows ? [point] : [{ x }, point]; // a point with no y breaks the line
        }),
      );
      strip.data = toColumns(
        strip,
        steps.filter(stripCondition).map((step) => {
          const condition = stripCondition(step);
          return {
            left: localMs(step.start_s),
            right: localMs(step.start_s + step_s),
            top: -0.025 * top,
            bottom: -(0.025 + STRIP[condition]) * top,
            color: colour(condition === "stopped" ? "normal" : condition),
          };
        }),
      );
    };
  });
