// The chart of usage over time. It has three plots on one axis: what was used, the demand that waited, and goodput.

import { Palette, resolveColour } from "../lib/colours.js";
import { byName, formatNumber, sum } from "../lib/format.js";
import { loadPlotly, themedLayout } from "../lib/plotly.js";
import { formatGpuHours, formatMoney, formatPercent, nameOf, waiterOf } from "./labels.js";

export const REST = "border"; // the colour of the names that have none of their own
const MOST_SERIES = 8; // as many as there are colours
const FEWEST_BARS = 8; // so that the first few are not as wide as the page
const PIXELS_A_TICK = 75;
const CONFIG = { displayModeBar: false };
// From the bottom of each plot to its top, with goodput and without.
const DOMAINS = {
  3: [
    [0.46, 1],
    [0.2, 0.36],
    [0, 0.1],
  ],
  2: [
    [0.36, 1],
    [0, 0.25],
  ],
};

// Plotly reads a name as markup.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const largestFirst = (all) => all.toSorted((a, b) => sum(b.gpuHours, Number) - sum(a.gpuHours, Number));

/** The colour token of each name that has a series of its own: those that used most, and then those that waited. */
export function colourNames({ by, series, waited }) {
  const names = [...new Set([series, by === "model" ? [] : waited].flatMap(largestFirst).map(({ name }) => name))];
  const shown = names.slice(0, names.length > MOST_SERIES ? MOST_SERIES - 1 : MOST_SERIES);
  const palette = new Palette();
  // In the order of the names, so that neither colours nor places change when one overtakes another.
  return new Map(shown.sort((a, b) => byName(a ?? "", b ?? "")).map((name) => [name, palette.token(name ?? "")]));
}

/** One series for each name that has a colour, and one for all the rest. Each is {label, token, values}. */
export function stacked(all, field, colours, labelOf) {
  const own = [...colours].flatMap(([name, token]) =>
    all.filter((each) => each.name === name).map((each) => ({ label: labelOf(name), token, values: each[field] })),
  );
  const rest = all.filter(({ name }) => !colours.has(name));
  if (!rest.length) return own;
  const label = rest.length > 1 ? `${formatNumber(rest.length)} others` : labelOf(rest[0].name);
  const values = rest[0][field].map((_, at) => sum(rest, (each) => Number(each[field][at])));
  return [...own, { label, token: REST, values }];
}

function bars({ label, token, values }, labels, yaxis, format) {
  return {
    type: "bar",
    name: asText(label),
    x: labels,
    y: values.map((value) => Number(value) || null),
    customdata: values.map((value) => `${asText(label)}: ${format(value)}`),
    hovertemplate: "%{customdata}<extra></extra>",
    yaxis,
    marker: { color: resolveColour(token), line: { color: resolveColour("panel"), width: 0.6 } },
  };
}

function goodputLine(shares, labels) {
  return {
    name: "Goodput",
    x: labels,
    y: shares,
    customdata: shares.map(formatPercent),
    hovertemplate: "Goodput: %{customdata}<extra></extra>",
    yaxis: "y3",
    mode: "lines+markers",
    cliponaxis: false,
    line: { color: resolveColour("good"), width: 1.6 },
    marker: { size: 5 },
  };
}

/** A grey band over each run of bars for which a plot's figures are unknown. */
function unknownBands(unknown, [y0, y1]) {
  const starts = unknown.flatMap((is, at) => (is && !unknown[at - 1] ? [at] : []));
  return starts.map((start) => {
    const end = [...unknown, false].indexOf(false, start);
    return {
      type: "rect",
      yref: "paper",
      y0,
      y1,
      x0: start - 0.5,
      x1: end - 0.5,
      fillcolor: resolveColour("raised"),
      line: { width: 0 },
      label: { text: end - start > 5 ? "Not recorded" : "", font: { color: resolveColour("muted"), size: 11 } },
    };
  });
}

function layout(element, { labels, titles, unknown }) {
  const domains = DOMAINS[titles.length];
  const axis = { gridcolor: resolveColour("line"), zerolinecolor: resolveColour("border"), fixedrange: true };
  const amounts = { ...axis, rangemode: "nonnegative", automargin: true, ticklabelstandoff: 6 };
  const slots = Math.max(FEWEST_BARS, labels.length);
  const heading = (text, at) => ({
    text,
    xref: "paper",
    yref: "paper",
    x: 0,
    y: domains[at][1],
    xanchor: "left",
    yanchor: "bottom",
    yshift: 3,
    showarrow: false,
    font: { size: 12, weight: 600, color: resolveColour("text") },
  });
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    ...themedLayout(),
    margin: { l: 40, r: 12, t: 24, b: 24 },
    barmode: "stack",
    bargap: 0.22,
    xaxis: {
      type: "category",
      categoryorder: "array",
      categoryarray: labels,
      range: [-0.5, slots - 0.5],
      anchor: `y${titles.length}`,
      dtick: Math.ceil((slots * PIXELS_A_TICK) / element.clientWidth),
      tickangle: 0,
      showgrid: false,
      showspikes: false,
      fixedrange: true,
    },
    yaxis: { ...amounts, domain: domains[0], nticks: 6 },
    yaxis2: { ...amounts, domain: domains[1], nticks: 3 },
    ...(domains[2] && { yaxis3: { ...amounts, domain: domains[2], range: [0, 1], dtick: 1, tickformat: ".0%" } }),
    annotations: titles.map(heading),
    shapes: unknown.flatMap((each, at) => unknownBands(each, domains[at])),
  };
}

/**
 * `data` is an answer of the API. `view` has the bars' `labels`, the `step` that one stands for, whether to show the
 * `cost`, the `colours`, and for a month the `goodput` of each day and which days are `unknown` in each plot.
 */
export async function drawOverTime(element, data, { labels, step, cost, colours, goodput, unknown = [] }) {
  const Plotly = await loadPlotly();
  if (!element.clientWidth) return; // it is drawn when it is next shown
  const { by, currency } = data;
  const hours = (value) => `${formatGpuHours(value)} GPU-hours`;
  const money = (value) => formatMoney(value, currency);
  const used = stacked(data.series, cost ? "amount" : "gpuHours", colours, (name) => nameOf(by, name));
  const waited =
    by === "model"
      ? data.waited.map(({ name, gpuHours }) => ({ label: waiterOf(by, name), token: "muted", values: gpuHours }))
      : stacked(data.waited, "gpuHours", colours, (name) => waiterOf(by, name));
  const traces = [
    ...used.map((each) => bars(each, labels, "y", cost ? money : hours)),
    ...waited.map((each) => ({ ...bars(each, labels, "y2", hours), opacity: 0.62 })),
    // Plotly draws no axis that has no trace.
    ...["y", "y2"].map((yaxis) => ({ type: "bar", x: labels, y: labels.map(() => null), yaxis, hoverinfo: "skip" })),
    ...(goodput ? [goodputLine(goodput, labels)] : []),
  ];
  const titles = [
    cost ? `Cost each ${step}, in ${currency}` : `GPU-hours used each ${step}`,
    "GPU-hours that waited in line",
    ...(goodput ? ["Goodput"] : []),
  ];
  Plotly.react(element, traces, layout(element, { labels, titles, unknown }), CONFIG);
}
