// The Usage page's view over time. It asks the API for a month, and asks again as the ledger moves on.

import { callApi } from "../lib/api.js";
import { onThemeChange } from "../lib/colours.js";
import { emptyState, pill } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { queryParam } from "../lib/filters.js";
import { capitalise } from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import {
  BLANK,
  DIMENSIONS,
  formatDay,
  formatGpuHours,
  formatMinute,
  formatMoney,
  formatMonth,
  formatUnsized,
  nameOf,
  waiterOf,
} from "./labels.js";
import { goodputByDay, groupColumns, groupRows, kindRows, monthTiles, seriesName } from "./month-summary.js";
import { colourNames, drawOverTime, stacked } from "./over-time.js";

const LEAST_PAUSE_MS = 5000;
const PAUSE_PER_MS_OF_WORK = 30;

const select = (name) => document.querySelector(`select[name=${name}]`);
const given = (names) => Object.fromEntries(names.map((name) => [name, queryParam(name)]).filter(([, value]) => value));
const ask = (route, query) => callApi(`usage/${route}?${new URLSearchParams(query)}`);
const isCurrent = (month) => month.today.startsWith(month.month);
const isRecorded = (month) => month.total.gpuHours !== null;

/** The ledger's first day would be a single bar, so it is shown by the minute. */
function showsLastHour(month) {
  const span = queryParam("span") || (month.firstDay === month.today ? "hour" : "month");
  return span === "hour" && isCurrent(month);
}

/** Each month from the ledger's first to the present, newest first, and the one that is shown. */
function monthsOf({ month, firstDay, today }) {
  const months = new Set([month]);
  for (const at = new Date(`${(firstDay ?? today).slice(0, 7)}-01`); at <= new Date(today); ) {
    months.add(at.toISOString().slice(0, 7));
    at.setUTCMonth(at.getUTCMonth() + 1);
  }
  return [...months].sort().reverse();
}

function fillSelect(element, options, chosen) {
  patch(
    element,
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );
  element.value = chosen;
}

function drawControls(month, lastHour) {
  const months = monthsOf(month).map((each) => [each, formatMonth(each)]);
  fillSelect(select("month"), months, month.month);
  for (const [name, { all, blank }] of Object.entries(DIMENSIONS)) {
    const chosen = queryParam(name);
    const values = new Set([...month.choices[name].map((each) => each ?? BLANK), ...(chosen ? [chosen] : [])]);
    fillSelect(select(name), [["", all], ...[...values].map((each) => [each, each === BLANK ? blank : each])], chosen);
    select(name).classList.toggle("chosen", Boolean(chosen));
  }
  byId("span").hidden = !isCurrent(month);
  document.querySelector(`[name=span][value=${lastHour ? "hour" : "month"}]`).checked = true;
  byId("statement").search = new URLSearchParams({
    month: month.month,
    ...given(Object.keys(DIMENSIONS)),
    format: "csv",
  });
  const status = month.provisional ? ["Provisional", "info"] : ["Final", "good"];
  patch(byId("month-status"), isRecorded(month) && pill(status));
}

function notes(month, lastHour, cost) {
  const { timeZone, firstDay, waitedSince, total } = month;
  const unsized = formatUnsized(total.unsizedHours);
  return [
    lastHour && `The minutes are in your time zone. The other figures are for all of ${formatMonth(month.month)}.`,
    `Days and months end at midnight in ${timeZone}.`,
    firstDay > month.at[0] && `The ledger began on ${formatDay(firstDay)} ${firstDay.slice(0, 4)}.`,
    waitedSince?.slice(0, 10) > firstDay &&
      `Waiting has been recorded since ${formatDay(month.at[month.waitsKnown.indexOf(true)])}.`,
    cost && total.unpricedGpuHours > 0 && `${formatGpuHours(total.unpricedGpuHours)} unpriced GPU-hours are not drawn.`,
    unsized && `${unsized} are left out, because their size was not recorded.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function whyEmpty(month, data, cost) {
  const when = data === month ? `in ${formatMonth(month.month)}` : "in the last hour";
  if (!isRecorded(month))
    return emptyState(
      `Nothing is known of ${formatMonth(month.month)}`,
      month.firstDay > month.at.at(-1) ? "The ledger had not begun." : "The ledger has not counted that far yet.",
    );
  if (!data.series.length && !data.waited.length)
    return Object.keys(given(Object.keys(DIMENSIONS))).length
      ? emptyState(`Nothing matches these filters ${when}`, "Choose all teams, queues, people or models.")
      : emptyState(`No GPU was held ${when}`, "Run a job, and its hours are counted here.");
  if (cost && data.series.every(({ amount }) => amount.every((each) => each === null)))
    return emptyState(
      "These hours are unpriced",
      "An operator can set what a GPU-hour costs under ",
      h("a", { href: "/admin/dashboard/price/" }, "Prices"),
      ".",
    );
  return null;
}

/** The table behind the chart: a row for each bar and name, newest first. */
function barRows({ by, series, waited }, labels) {
  const rows = labels.map((label, at) => {
    const found = new Map();
    const rowOf = (name) => found.get(name) ?? found.set(name, { label, name }).get(name);
    for (const { name, gpuHours, amount } of series.filter((each) => each.gpuHours[at] > 0))
      Object.assign(rowOf(nameOf(by, name)), { used: gpuHours[at], amount: amount[at] });
    for (const { name, gpuHours } of waited.filter((each) => each.gpuHours[at] > 0))
      rowOf(waiterOf(by, name)).waited = gpuHours[at];
    return [...found].map(([name, row]) => [`${label} ${name}`, { ...row, at }]);
  });
  return rows.reverse().flat();
}

export class MonthView {
  #month = null;
  #hour = null;
  #asked = null;
  #countedUntil;
  #notBefore = 0;
  #latestRequest = 0;
  #details = byId("over-time-table");
  #bars = new PagedTable(this.#details.lastChild, [], () => this.#drawBarTable());
  #groups = new PagedTable(byId("groups"), [], () => this.#draw());

  constructor() {
    this.#details.addEventListener("toggle", () => this.#drawBarTable());
    onThemeChange(() => this.#draw());
    new ResizeObserver(coalesced(() => this.#draw())).observe(byId("over-time"));
  }

  /** Loads the month at once if the address has changed, and after a pause if only the ledger has moved on. */
  refresh(countedUntil) {
    const moved = countedUntil !== this.#countedUntil && this.#month?.provisional !== false;
    const due = moved && !document.hidden && performance.now() >= this.#notBefore;
    if (!due && location.search === this.#asked) return;
    this.#asked = location.search;
    this.#countedUntil = countedUntil;
    this.#load();
  }

  async #load() {
    const request = ++this.#latestRequest;
    const began = performance.now();
    const by = document.querySelector("[name=by]:checked").value;
    const query = { by, ...given(Object.keys(DIMENSIONS)) };
    this.#notBefore = Infinity;
    const answers = await ask("month", { ...query, ...given(["month"]) })
      .then(async (month) => [month, showsLastHour(month) ? await ask("last-hour", query) : null])
      .catch((error) => error);
    if (request !== this.#latestRequest) return;
    const now = performance.now();
    this.#notBefore = now + Math.max(LEAST_PAUSE_MS, PAUSE_PER_MS_OF_WORK * (now - began));
    const failed = answers instanceof Error;
    patch(
      byId("month-error"),
      failed && [`${capitalise(answers.message)}. `, h("a", { href: "?" }, "Show this month")],
    );
    if (failed) return;
    [this.#month, this.#hour] = answers;
    this.#draw();
  }

  #labels() {
    return this.#hour ? this.#hour.at.map(formatMinute) : this.#month.at.map(formatDay);
  }

  #draw() {
    const month = this.#month;
    if (!month) return;
    const data = this.#hour ?? month;
    const cost = queryParam("measure") === "cost";
    const colours = colourNames(month.series.length ? month : data);
    const empty = whyEmpty(month, data, cost);
    const hasTotals = month.series.length + month.waited.length > 0;
    drawControls(month, Boolean(this.#hour));
    patch(byId("month-tiles"), hasTotals && monthTiles(month));
    patch(byId("month-empty"), empty);
    patch(byId("month-notes"), notes(month, Boolean(this.#hour), cost));
    byId("month-details").hidden = !hasTotals;
    patch(byId("groups-title"), `${formatMonth(month.month)} by ${month.by}`);
    this.#groups.columns = groupColumns(month);
    this.#groups.show(groupRows(month, colours), "");
    patch(byId("kinds"), kindRows(month));
    byId("over-time").hidden = byId("series-key").hidden = this.#details.hidden = Boolean(empty);
    if (empty) return;
    const drawn = data.by === "model" ? data.series : [...data.series, ...data.waited];
    const named = [...new Map(drawn.map((each) => [each.name, each])).values()];
    const key = stacked(named, "gpuHours", colours, (name) => nameOf(data.by, name));
    patch(
      byId("series-key"),
      key.map(({ label, token }) => seriesName(label, token)),
    );
    const view = { labels: this.#labels(), cost, colours };
    const unknown = [month.kinds.busy.map((each) => each === null), month.waitsKnown.map((known) => !known)];
    const past = unknown.map((plot) => plot.map((is, day) => is && month.at[day] < month.today));
    const span = this.#hour ? { step: "minute" } : { step: "day", goodput: goodputByDay(month), unknown: past };
    drawOverTime(byId("over-time"), data, { ...view, ...span });
    this.#drawBarTable();
  }

  #drawBarTable() {
    if (!this.#details.open || !this.#month) return;
    const data = this.#hour ?? this.#month;
    const isKnown = (at) => this.#hour || this.#month.waitsKnown[at];
    this.#bars.columns = [
      [this.#hour ? "Minute" : "Day", ({ label }) => label],
      [capitalise(data.by), ({ name }) => name],
      ["GPU-hours", ({ used }) => formatGpuHours(used ?? 0), "numeric"],
      ["Cost", ({ used, amount }) => used && formatMoney(amount, data.currency), "numeric"],
      ["Waited", ({ waited, at }) => formatGpuHours(isKnown(at) ? (waited ?? 0) : null), "numeric"],
    ];
    this.#bars.show(barRows(data, this.#labels()), "Nothing was counted.");
  }
}
