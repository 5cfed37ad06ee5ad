// The chart of GPU-hours by team, split into busy, idle and lost time.

import { provenance } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { capitalise, formatNumber, sum, UNITS } from "../lib/format.js";
import { table } from "../lib/table.js";

export const USAGE_KINDS = {
  busy: "Busy",
  idle: "Idle",
  faults: "Lost to faults",
  failures: "Lost to job failures",
  preemption: "Lost to preemption",
  maintenance: "Lost to maintenance",
  planned: "Lost to drains and suspensions",
  unmeasured: "Unmeasured",
};
export const UNIT_NOUNS = { ...UNITS, outside: "outside GPU" };
const threeDigits = new Intl.NumberFormat("en-US", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 2,
  roundingPriority: "lessPrecision",
});
export const formatHours = (seconds = 0) =>
  seconds >= 3.6e6 ? formatNumber(Math.round(seconds / 3600)) : threeDigits.format(seconds / 3600);
export const totalSeconds = (split = {}) => sum(Object.keys(USAGE_KINDS), (kind) => secondsOf(split, kind));
/** The seconds of one kind. A recording from an earlier release, or another site's data, may lack the newer kinds. */
const secondsOf = (split, kind) => split[kind] ?? 0;
const WASTE = ["idle", "faults", "failures", "preemption", "maintenance", "planned"];
const wasted = (split) => sum(WASTE, (kind) => secondsOf(split, kind));
const percent = (part, of) => `${of ? Math.round((100 * part) / of) : 0}%`;
export const KIND_COLUMNS = Object.entries(USAGE_KINDS).map(([kind, label]) => [
  label,
  (row) => formatHours(row[kind]),
  "numeric",
]);

export function usageTile([kind, label], teams, unit) {
  const own = sum(teams, ([, split]) => secondsOf(split, kind));
  const all = sum(teams, ([, split]) => totalSeconds(split));
  return h(
    "section.panel.tile",
    { key: kind },
    h("h2", h("span", h("i.mark", { class: kind }), label), h("span.provenance", provenance())),
    h("p.muted", h("b", formatHours(own)), ` ${UNIT_NOUNS[unit]}-hours`),
    h("small.muted", `${percent(own, all)} of all`),
  );
}

export function usageChart(unit, teams) {
  const largest = Math.max(...teams.map(([, split]) => totalSeconds(split)));
  const bar = ([team, split]) =>
    h(
      "div.team",
      { key: team },
      h("strong.truncated", { title: team }, team),
      h(
        "div.stack",
        Object.entries(USAGE_KINDS).map(([kind, label]) =>
          h("i.mark", {
            class: kind,
            title: `${label}: ${formatHours(split[kind])}`,
            style: { width: `${(100 * secondsOf(split, kind)) / (largest || 1)}%` },
          }),
        ),
      ),
      h(
        "span",
        h("b", formatHours(totalSeconds(split))),
        h("small.muted", ` · ${percent(wasted(split), totalSeconds(split))} wasted`),
      ),
    );
  return h(
    "section.panel",
    { key: unit, "aria-label": `${UNIT_NOUNS[unit]}-hours` },
    h("h2", `${capitalise(UNIT_NOUNS[unit])}-hours by team`),
    h("div.teams", teams.map(bar)),
    h("details", h("summary", "As a table"), table([["Team", (_, team) => team], ...KIND_COLUMNS], teams)),
  );
}
