// A chart over time, drawn by uPlot, with its figures as a table for those who cannot see it.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import { empty, table } from "./parts.js";

const DAY_S = 86400;
const WHOLE_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7].flatMap((power) => [power, 2 * power, 5 * power]);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const POWER = { name: "Power", write: format.watts, fillsGap: true };

export function powerLines(series) {
  return [
    { label: "Drawn", values: series.watts, colour: "blue", isFilled: true },
    { label: "If always on", values: series.always_on_watts, colour: "green", dash: [6, 4] },
  ];
}

function timeTicks(_plot, ticks, _axis, _space, stepS) {
  if (stepS >= 28 * DAY_S) return ticks.map((tick) => format.month(tick));
  return ticks.map((tick) => (stepS >= DAY_S || format.clock(tick) === "00:00" ? format.day(tick) : format.clock(tick)));
}

/** A value between two gaps has no line to show it. */
function lonePoints(plot, at) {
  const values = plot.data[at];
  const isGap = (index) => values[index] === null || index < 0 || index >= values.length;
  return values.flatMap((value, index) => (value != null && isGap(index - 1) && isGap(index + 1) ? [index] : []));
}

/** Each line on top of those before it. */
function stacked(lines) {
  let sums = [];
  return lines.map(({ values }) => (sums = values.map((value, at) => (value == null ? null : value + (sums[at] ?? 0)))));
}

/** `linesNow()` gives the latest lines, whose own values the legend shows even if they are stacked. */
function options({ write, fillsGap, isStacked, height = 220 }, linesNow, width) {
  const lines = linesNow();
  const axis = { stroke: () => colour("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const series = lines.map((line) => ({
    label: line.label,
    stroke: () => colour(line.colour),
    fill: line.isFilled || isStacked ? () => colour(line.colour) + (line.opacity ?? "26") : undefined,
    dash: line.dash,
    width: isStacked ? 0 : 1.5,
    points: { show: false, filter: lonePoints, size: 5 },
    value(_plot, _value, at, index) {
      const { values } = linesNow()[at - 1];
      return write(index == null ? values.findLast((own) => own != null) : values[index]);
    },
  }));
  const saving = { series: [2, 1], fill: () => `${colour("green")}26` };
  return {
    width,
    height,
    padding: [10, 18, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    legend: { markers: { width: 2, dash: (_plot, at) => (lines[at - 1]?.dash ? "dashed" : "solid") } },
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(most * 1.08, 1)] } },
    axes: [
      { ...axis, space: 70, size: 28, grid: { show: false }, values: timeTicks },
      {
        ...axis,
        size: (_plot, labels) => 14 + 7 * Math.max(4, ...(labels ?? []).map((label) => label.length)),
        incrs: WHOLE_STEPS,
        grid: { stroke: () => colour("line"), width: 1 },
        values: (_plot, ticks) => ticks.map((tick) => write(tick).replace(/\.0+ /, " ")),
      },
    ],
    series: [{ label: "Time", value: (plot, time) => format.minute(time ?? plot.data[0].at(-1)) }, ...series],
    bands: isStacked ? lines.slice(1).map((_, at) => ({ series: [at + 2, at + 1] })) : fillsGap ? [saving] : [],
  };
}

function summary(lines, write) {
  const known = lines.map((line) => ({ label: line.label, values: line.values.filter((value) => value != null) }));
  const column = (title, of) => [title, ({ values }) => write(values.length ? of(values) : null), "number"];
  const columns = [
    ["Line", (line) => line.label],
    column("Lowest", (values) => Math.min(...values)),
    column("Mean", (values) => values.reduce((sum, value) => sum + value) / values.length),
    column("Highest", (values) => Math.max(...values)),
    column("Latest", (values) => values.at(-1)),
  ];
  return table(columns, known);
}

/** A line is {label, values, colour, dash, isFilled, opacity}. */
export function chart(signal, kind) {
  const holder = el("div.plot", { role: "img", "aria-label": `${kind.name} over time; its figures follow` });
  const figures = el("div");
  const drawn = el("div", holder, el("details", el("summary", "Figures"), figures));
  const nothing = empty("Nothing was recorded in this range.");
  let plot, drawnLabels, latest;

  const resizing = new ResizeObserver(() => {
    if (plot && holder.clientWidth) requestAnimationFrame(() => plot.setSize({ width: holder.clientWidth, height: plot.height }));
  });
  resizing.observe(holder);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw(), { signal });
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    plot?.destroy();
  });

  function draw(timesS, lines) {
    nothing.hidden = lines.some((line) => line.values.some((value) => value != null));
    drawn.hidden = !nothing.hidden;
    if (drawn.hidden) return;
    latest = lines;
    const data = [timesS, ...(kind.isStacked ? stacked(lines) : lines.map((line) => line.values))];
    const labels = JSON.stringify(lines.map((line) => line.label));
    if (labels === drawnLabels) {
      plot.setData(data);
    } else {
      plot?.destroy();
      plot = new uPlot(options(kind, () => latest, holder.clientWidth || 300), data, holder);
      drawnLabels = labels;
    }
    show(figures, summary(lines, kind.write));
  }
  return { element: el("figure.chart", nothing, drawn), draw };
}
