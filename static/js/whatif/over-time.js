// The chart of a replay over time: the GPUs in use above the jobs in line, with one line for each outcome.

import { resolveColour } from "../lib/colours.js";
import { formatNumber } from "../lib/format.js";
import { loadPlotly, themedLayout } from "../lib/plotly.js";
import { table } from "../lib/table.js";
import { OUTCOMES, outcomesOf } from "./labels.js";

const PLOTS = [
  { field: "gpusInUse", title: "GPUs in use", axis: "y", domain: [0.56, 1] },
  { field: "jobsWaiting", title: "Jobs waiting", axis: "y2", domain: [0, 0.42] },
];

/** The middle of each step of the series. */
function stepsOf({ from, to, result }) {
  const [start, end] = [from, to].map(Date.parse);
  return result.recorded.gpusInUse.map((_, at, all) => new Date(start + ((end - start) * (at + 0.5)) / all.length));
}

function styleOf(key) {
  if (key === "changed") return { line: { color: resolveColour("brand"), width: 2.4 } };
  if (key === "unchanged") return { line: { color: resolveColour("owner-3"), width: 1.6, dash: "4px,3px" } };
  const fillcolor = resolveColour("muted").replace("rgb(", "rgba(").replace(")", ", 0.2)");
  return { line: { color: resolveColour("muted"), width: 1 }, fill: "tozeroy", fillcolor };
}

function layout(element) {
  const axis = { gridcolor: resolveColour("line"), zerolinecolor: resolveColour("border"), fixedrange: true };
  const amounts = (plot) => ({
    ...axis,
    domain: plot.domain,
    rangemode: "tozero",
    nticks: 4,
    automargin: true,
    ticklabelstandoff: 6,
  });
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    ...themedLayout(),
    margin: { l: 34, r: 8, t: 26, b: 36 },
    xaxis: {
      type: "date",
      anchor: "y2",
      showgrid: false,
      showspikes: false,
      fixedrange: true,
      tickangle: 0,
      nticks: Math.round(element.clientWidth / 110),
    },
    yaxis: amounts(PLOTS[0]),
    yaxis2: amounts(PLOTS[1]),
    annotations: PLOTS.map(({ title, domain }) => ({
      text: title,
      xref: "paper",
      yref: "paper",
      x: 0,
      y: domain[1],
      xanchor: "left",
      yanchor: "bottom",
      xshift: -34,
      yshift: 5,
      showarrow: false,
      font: { size: 14, weight: 600, color: resolveColour("text") },
    })),
  };
}

export async function drawOverTime(element, replay) {
  const Plotly = await loadPlotly();
  if (!element.clientWidth) return;
  const x = stepsOf(replay);
  const traces = PLOTS.flatMap(({ field, axis }) =>
    outcomesOf(replay.result).map((key) => ({
      x,
      y: replay.result[key][field],
      yaxis: axis,
      mode: "lines",
      hovertemplate: `${OUTCOMES[key]}: %{y:,.1f}<extra></extra>`,
      ...styleOf(key),
    })),
  );
  Plotly.react(element, traces, layout(element), { displayModeBar: false });
}

export function overTimeTable(replay) {
  const { result } = replay;
  const columns = PLOTS.flatMap(({ field, title }) =>
    outcomesOf(result).map((key) => [
      `${title}, ${OUTCOMES[key].toLowerCase()}`,
      (_, at) => formatNumber(result[key][field][at]),
      "numeric",
    ]),
  );
  return table([["Time", (time) => time.toLocaleString("en-GB")], ...columns], [...stepsOf(replay).entries()]);
}
