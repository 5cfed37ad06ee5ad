// What stands around the chart of a month: its tiles, its table of totals, and where the time went.

import { h } from "../lib/dom.js";
import { capitalise, pluralise, sum } from "../lib/format.js";
import { USAGE_KINDS } from "./chart.js";
import { formatGpuHours, formatMoney, formatPercent, formatUnsized, nameOf, waiterOf } from "./labels.js";
import { REST } from "./over-time.js";

const KEPT = ["busy", "unmeasured"];
const LOST = Object.keys(USAGE_KINDS).filter((kind) => ![...KEPT, "idle"].includes(kind));
const hoursOf = (kinds, which) => sum(which, (kind) => Number(kinds[kind]));

export const seriesName = (label, token) =>
  h(
    "span.series-name",
    { key: label },
    h("i.swatch", { style: { "--owner": `var(--${token})` } }),
    h("span.truncated", { title: label }, label),
  );

/** Each day's goodput, or null for a day on which no GPU was held. */
export function goodputByDay({ at, kinds }) {
  return at.map((_, day) => {
    const of = (which) => sum(which, (kind) => Number(kinds[kind][day]));
    const all = of(Object.keys(kinds));
    return all ? of(KEPT) / all : null;
  });
}

export function monthTiles({ total, kinds, waitedTotal, waitsKnown, currency, simulated }) {
  const source = simulated ? "simulated" : "measured";
  const tile = (title, figure, unit, note) =>
    h(
      "section.panel.tile",
      { key: title, "aria-label": title },
      h("h2", title, h("span.provenance", source)),
      h("p.muted", h("b", figure), unit && [" ", h("span.unit", unit)]),
      h("small.muted", note),
    );
  const all = Number(total.gpuHours);
  const share = (hours) => formatPercent(all ? hours / all : 0);
  const unpriced = Number(total.unpricedGpuHours);
  const unmeasured = Number(total.kinds.unmeasured);
  const lost = hoursOf(total.kinds, LOST);
  const besides = (byUnit, otherwise) => (formatUnsized(byUnit) ? `and ${formatUnsized(byUnit)}` : otherwise);
  const [amount, code] = capitalise(formatMoney(total.amount, currency)).split(" ");
  const priceNote = unpriced ? `${formatGpuHours(unpriced)} GPU-hours are unpriced` : "at the operator's prices";
  const waitDays = waitsKnown.filter(Boolean).length;
  const partly = waitDays < kinds.busy.filter((each) => each !== null).length;
  const waiters = partly ? `recorded on only ${pluralise(waitDays, "day")}` : "asked for by jobs in line";
  const waitNote = waitedTotal ? besides(waitedTotal.unsizedHours, waiters) : "not recorded then";
  return [
    tile("Used", formatGpuHours(all), "GPU-hours", besides(total.unsizedHours, "in whole cards")),
    tile("Cost", amount, code, currency ? priceNote : "no price is set"),
    tile(
      "Goodput",
      capitalise(formatPercent(total.goodput)),
      "",
      unmeasured >= all / 1000 ? `includes ${share(unmeasured)} with no reading` : "neither idle nor lost",
    ),
    tile("Lost", formatGpuHours(lost), "GPU-hours", `${share(lost)} of all, and ${share(total.kinds.idle)} was idle`),
    tile("Waited", capitalise(formatGpuHours(waitedTotal?.gpuHours)), waitedTotal && "GPU-hours", waitNote),
  ];
}

export function kindRows({ total }) {
  return Object.entries(USAGE_KINDS).map(([kind, label]) =>
    h(
      "div",
      { key: kind },
      h("span", h("i.mark", { class: kind }), label),
      h("span", formatGpuHours(total.kinds[kind])),
      h("span.muted", `${Math.round((100 * total.kinds[kind]) / (Number(total.gpuHours) || 1))}%`),
    ),
  );
}

/** The rows of the table of totals, largest first. A row has `used` or `waited`, or both. */
export function groupRows({ by, series, waited }, colours) {
  const rows = new Map();
  const rowOf = (label, name) => rows.get(label) ?? rows.set(label, { label, name }).get(label);
  for (const { name, total } of series) rowOf(nameOf(by, name), name).used = total;
  for (const { name, total } of waited) rowOf(waiterOf(by, name), name).waited = total;
  for (const row of rows.values()) {
    row.token = by === "model" && !row.used ? "muted" : (colours.get(row.name) ?? REST);
  }
  return [...rows].sort(([, a], [, b]) => (b.used?.gpuHours ?? -1) - (a.used?.gpuHours ?? -1));
}

export function groupColumns({ by, series, currency, waitedTotal }) {
  const largest = series.reduce((most, { total }) => Math.max(most, total.gpuHours), 0) || 1;
  const bar = ({ used }) =>
    used &&
    h(
      "div.stack",
      Object.entries(USAGE_KINDS).map(([kind, label]) =>
        h("i.mark", {
          class: kind,
          title: `${label}: ${formatGpuHours(used.kinds[kind])}`,
          style: { width: `${(100 * used.kinds[kind]) / largest}%` },
        }),
      ),
    );
  const cost = ({ used }) =>
    used && [
      formatMoney(used.amount, currency),
      used.amount && used.unpricedGpuHours > 0 && h("small.muted", " + unpriced"),
    ];
  const waiting = ({ used, waited }) =>
    by === "model" && used ? "" : formatGpuHours(waitedTotal && (waited?.gpuHours ?? 0));
  return [
    [capitalise(by), ({ label, token }) => seriesName(label, token)],
    ["GPU-hours", ({ used }) => used && formatGpuHours(used.gpuHours), "numeric"],
    ["Where the time went", bar, "time-split"],
    ["Goodput", ({ used }) => used && formatPercent(used.goodput), "numeric"],
    ["Waited", waiting, "numeric"],
    ["Cost", cost, "numeric"],
  ];
}
