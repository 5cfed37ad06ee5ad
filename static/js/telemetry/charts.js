// The history of GPU readings: a chart for each metric, a choice of time span, and the same data as a table.

import { callApi } from "../lib/api.js";
import { onThemeChange, resolveColour } from "../lib/colours.js";
import { h, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { queryParam } from "../lib/filters.js";
import { capitalise } from "../lib/format.js";
import { loadPlotly, themedLayout } from "../lib/plotly.js";
import { PagedTable } from "../lib/table.js";
import { formatMetric, formatThrottling, METRICS } from "./labels.js";

const SPANS = { "15m": "15 min", "1h": "1 h", "1d": "1 d", "14d": "14 d" };
const MIN_RANGE_MS = 60_000;
const CONFIG = { displayModeBar: false, responsive: true };

function latestScrape() {
  const status = feed("telemetry", "status").rows.get("status");
  return status ? `${status.roundAt} ${status.roundSeconds}` : null;
}

// Plotly has no time zones. It prints a date as it is written, so dates are shifted to local time first.
const toLocalDate = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);

function layout(metric, range, highest) {
  const axis = { gridcolor: resolveColour("line"), zeroline: false, fixedrange: true };
  const ticks = { nticks: 4, ticksuffix: metric.unit };
  const note = { text: "No reading", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
  return {
    title: { text: metric.title, x: 0, xanchor: "left", font: { size: 12 } },
    ...themedLayout(),
    margin: { l: 48, r: 10, t: 26, b: 34 },
    xaxis: { ...axis, type: "date", range, showgrid: false, nticks: 4, tickangle: 0, linecolor: resolveColour("line") },
    yaxis: { ...axis, ...ticks, range: [0, (metric.top ?? (highest || 1) * 1.1) * 1.03], visible: highest !== null },
    annotations: highest === null ? [note] : [],
  };
}

function trace(metric, x, series, { name, token, width = 1.6, dash = "solid" }) {
  const y = series[metric.field].map(metric.scale);
  const isIsolated = (value, at) => value !== null && y[at - 1] == null && y[at + 1] == null;
  const hasIsolated = y.some(isIsolated);
  return {
    x,
    y,
    name,
    connectgaps: false,
    mode: hasIsolated ? "lines+markers" : "lines",
    line: { color: resolveColour(token), width, dash },
    marker: {
      size: hasIsolated ? y.map((value, at) => (isIsolated(value, at) ? 5 : 0)) : 0,
      opacity: 1,
      line: { width: 0 },
    },
    hovertemplate: `%{y:.1f}${metric.unit}`,
  };
}

export class HistoryCharts {
  #data = null;
  #latestRequest = 0;
  #loading = false;
  #loadedScrape;
  #query;
  #styleOf;
  #table;
  #span = Object.hasOwn(SPANS, queryParam("span")) ? queryParam("span") : null;
  #plots = METRICS.map(({ title }) => h("div", { role: "img", "aria-label": `${title}. The table says the same.` }));
  #charts = h("div.charts", this.#plots);
  #details = h("details", h("summary", "As a table"), h("div"));
  #note = h("p.muted");

  /**
   * `query()` returns {path, parameters, ended, whenEmpty}, or null while there is nothing to request. `styleOf(id)`
   * returns a series' {name, token, width, dash}, with `hidden` if only the table shows it.
   */
  constructor(query, styleOf) {
    this.#query = query;
    this.#styleOf = styleOf;
    const choice = ([value, label]) => h("label", h("input", { type: "radio", name: "span", value }), label);
    this.spanSelector = h("fieldset.switch.end", { "aria-label": "Span" }, Object.entries(SPANS).map(choice));
    this.spanSelector.addEventListener("input", ({ target }) => {
      const url = new URL(location);
      url.searchParams.set("span", target.value);
      history.replaceState(null, "", url);
      this.#span = target.value;
      this.load();
    });
    this.elements = [this.#note, this.#charts, this.#details];
    const cell = (metric) => [
      metric.title,
      ([series, at]) => formatMetric(metric, series[metric.field][at]),
      "numeric",
    ];
    const errors = ([series, at]) => series.eccUncorrected[at] ?? "no reading";
    const columns = [
      ["Time", ([, at]) => new Date(1000 * this.#data.at[at]).toLocaleString()],
      ["Series", ([series]) => styleOf(series.id).name],
      ...METRICS.map(cell),
      ["Throttled by", ([series, at]) => formatThrottling(series.throttling[at])],
      ["Uncorrected ECC", errors, "numeric"],
    ];
    this.#table = new PagedTable(this.#details.lastChild, columns, () => this.#drawTable());
    this.#details.addEventListener("toggle", () => this.#drawTable());
    for (const element of this.elements) element.hidden = true;
    const reload = () => !document.hidden && !this.#loading && this.load();
    // The status row changes many times during a scrape, but the history changes only when the scrape ends.
    const status = feed("telemetry", "status").on(
      () => status.problem || this.#loadedScrape === latestScrape() || reload(),
    );
    document.addEventListener("visibilitychange", reload);
    onThemeChange(() => this.#draw());
  }

  get hasData() {
    return this.#data?.at.length > 0;
  }

  async load() {
    const query = this.#query();
    if (!query) return;
    const request = ++this.#latestRequest;
    const parameters = new URLSearchParams({ ...query.parameters, ...(this.#span && { span: this.#span }) });
    this.#loading = true;
    this.#loadedScrape = latestScrape();
    const data = await callApi(`${query.path}?${parameters}`).catch((error) => error);
    if (request !== this.#latestRequest) return;
    this.#loading = false;
    const failed = data instanceof Error;
    this.#note.hidden = !failed && data.at.length > 0;
    patch(this.#note, failed ? `${capitalise(data.message)}.` : query.whenEmpty);
    if (failed) return;
    this.#data = { ...data, ended: query.ended };
    this.spanSelector.querySelector(`[value="${data.span}"]`).checked = true;
    this.#drawTable();
    this.#draw();
  }

  async #draw() {
    this.#charts.hidden = this.#details.hidden = !this.#data?.at.length;
    if (this.#charts.hidden) return;
    const Plotly = await loadPlotly();
    const { at, series, now, ended } = this.#data;
    if (!at.length) return;
    const end = 1000 * (ended ? at.at(-1) : now);
    const range = [Math.min(1000 * at[0], end - MIN_RANGE_MS), end].map(toLocalDate);
    const x = at.map((seconds) => toLocalDate(1000 * seconds));
    const drawn = series.filter(({ id }) => !this.#styleOf(id).hidden);
    METRICS.forEach((metric, index) => {
      const traces = drawn.map((each) => trace(metric, x, each, this.#styleOf(each.id)));
      const values = traces.flatMap(({ y }) => y.filter((value) => value !== null));
      const highest = values.length ? values.reduce((a, b) => Math.max(a, b)) : null;
      Plotly.react(this.#plots[index], traces, layout(metric, range, highest), CONFIG);
    });
  }

  #drawTable() {
    if (!this.#details.open || !this.#data) return;
    const { at, series } = this.#data;
    const rows = at.flatMap((time, index) => series.map((each) => [`${time} ${each.id}`, [each, index]]).reverse());
    this.#table.show(rows.reverse(), "No readings in this span.");
  }
}
