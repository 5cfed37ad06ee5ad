// A finished replay: its summary, its tiles, its teams and its notes.

import { pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { formatNumber, pluralise } from "../lib/format.js";
import { table } from "../lib/table.js";
import { changesOf, formatPeriod, formatShare, formatWait, OUTCOMES, outcomesOf } from "./labels.js";

const TEAMS_DRAWN = 12;
const AGREEMENTS = {
  close: [["Close to what happened", "good"], "so it is a fair guide to this period."],
  rough: [["Roughly what happened", "warn"], "so trust a large change, and not a small one."],
  poor: [["Far from what happened", "bad"], "so compare the two replays only with each other."],
};
// Each figure's name and format, and whether less of it is better. Utilisation falls when nodes are added.
const FIGURES = {
  meanWaitSeconds: ["Mean wait", formatWait, true],
  p95WaitSeconds: ["95th percentile wait", formatWait, true],
  utilisationPercent: ["GPU utilisation", formatShare, false],
  preemptions: ["Preemptions", formatNumber, true],
};

/** How a figure with the changes compares with the unchanged replay, which has the same simplifications. */
function difference(field, before, after) {
  const [, format, lessIsBetter] = FIGURES[field];
  if (format(before) === format(after)) return h("span.difference.plain", "same");
  const sign = after < before ? "−" : "+";
  const gap = Math.abs(after - before);
  const tone = lessIsBetter ? (after < before ? "good" : "bad") : "plain";
  if (field === "utilisationPercent")
    return h("span.difference.plain", `${sign}${formatShare(gap).slice(0, -1)} points`);
  const relative = field !== "preemptions" && before >= 1 && gap < 10 * before;
  return h("span.difference", { class: tone }, sign + (relative ? formatShare((100 * gap) / before) : format(gap)));
}

function bars(field, byOutcome, largest) {
  const format = FIGURES[field][1];
  return h(
    "div.bars",
    Object.entries(byOutcome).map(([key, figures]) =>
      h(
        "div",
        { title: OUTCOMES[key] },
        h("i.outcome", { class: key, style: { "--part": largest ? figures[field] / largest : 0 } }),
        h("span", { class: key }, format(figures[field])),
      ),
    ),
  );
}

function headline({ recorded, unchanged, changed }) {
  const [before, after] = [unchanged, changed].map((each) => each && formatWait(each.meanWaitSeconds));
  if (!changed) return `Jobs waited ${formatWait(recorded.meanWaitSeconds)} on average. Change something to compare.`;
  if (before === after) return `The mean wait would have stayed at ${after}.`;
  const verb = changed.meanWaitSeconds < unchanged.meanWaitSeconds ? "fallen" : "risen";
  return [`The mean wait would have ${verb} from ${before} to `, h("em", after), "."];
}

export function verdict(replay) {
  const { result } = replay;
  const { recorded, unchanged, changed } = result;
  const [state, advice] = AGREEMENTS[result.agreement];
  const gpus = changed && changed.gpus !== recorded.gpus ? ` (${formatNumber(changed.gpus)} with your changes)` : "";
  const waits = [unchanged, recorded].map((each) => formatWait(each.meanWaitSeconds));
  const source = (key) => (key !== "recorded" ? "modelled" : result.simulated ? "simulated machines" : "measured");
  return [
    h(
      "small.muted",
      `${formatPeriod(replay)} · ${pluralise(recorded.jobs, "job")} · ${pluralise(recorded.gpus, "GPU")}${gpus}`,
    ),
    h("h2", headline(result)),
    h(
      "div.chips",
      changesOf(replay).map((change) => h("span.chip", change)),
    ),
    h(
      "p.trust",
      pill(state),
      h("span.muted", `With nothing changed, the replay gives ${waits[0]} where ${waits[1]} was recorded, ${advice}`),
    ),
    h(
      "div.outcome-key",
      outcomesOf(result).map((key) =>
        h("span", h("i.outcome", { class: key }), OUTCOMES[key], h("span.provenance", source(key))),
      ),
    ),
  ];
}

export function tiles(result) {
  const byOutcome = Object.fromEntries(outcomesOf(result).map((key) => [key, result[key]]));
  const { recorded, unchanged, changed } = result;
  return Object.entries(FIGURES).map(([field, [label, format]]) => {
    const largest =
      field === "utilisationPercent" ? 100 : Math.max(...Object.values(byOutcome).map((each) => each[field]));
    return h(
      "section.panel.tile",
      h("h2", label),
      h(
        "p",
        h("b", format((changed ?? recorded)[field])),
        changed && difference(field, unchanged[field], changed[field]),
      ),
      bars(field, byOutcome, largest),
    );
  });
}

/** Each team with its figures by outcome. Those whose jobs waited longest in all come first. */
function teamsOf(result) {
  const waited = ({ recorded }) => recorded.jobs * recorded.meanWaitSeconds;
  return result.recorded.teams
    .map(({ team }, at) => [team, Object.fromEntries(outcomesOf(result).map((key) => [key, result[key].teams[at]]))])
    .sort(([, a], [, b]) => waited(b) - waited(a));
}

function teamTable(teams) {
  const rows = teams.flatMap(([team, byOutcome]) =>
    Object.entries(byOutcome).map(([key, figures]) => [`${team}/${key}`, { ...figures, outcome: OUTCOMES[key] }]),
  );
  const columns = [
    ["Team", (row) => row.team],
    ["Outcome", (row) => row.outcome],
    ...Object.entries(FIGURES).map(([field, [label, format]]) => [label, (row) => format(row[field]), "numeric"]),
    ["GPU-hours", (row) => formatNumber(Number(row.gpuHours.toFixed(1))), "numeric"],
    ["Waiting at the end", (row) => formatNumber(row.stillWaiting), "numeric"],
  ];
  return table(columns, rows);
}

export function teamChart(result) {
  const teams = teamsOf(result);
  const drawn = teams.slice(0, TEAMS_DRAWN);
  const fields = ["meanWaitSeconds", "utilisationPercent"];
  const largest = (field) =>
    Math.max(...drawn.flatMap(([, each]) => Object.values(each).map((figures) => figures[field])));
  const row = ([team, byOutcome]) =>
    h(
      "div.team",
      { key: team },
      h(
        "div",
        h("strong.truncated", { title: team }, team),
        h("small.muted", pluralise(byOutcome.recorded.jobs, "job")),
      ),
      fields.map((field) => [
        bars(field, byOutcome, largest(field)),
        h("span", byOutcome.changed && difference(field, byOutcome.unchanged[field], byOutcome.changed[field])),
      ]),
    );
  return [
    h(
      "div.teams",
      h("div.team.headings", h("h2", "By team"), h("span", "Mean wait"), h("span", "Share of the GPUs' time")),
      drawn.map(row),
    ),
    teams.length > drawn.length &&
      h("p.muted", `The table also has ${pluralise(teams.length - drawn.length, "other team")}.`),
    h("details", h("summary", "As a table"), teamTable(teams)),
  ];
}

export function notes(result) {
  const always = "In a replay no node fails, nothing is reserved, and a job runs as long on one node as on another.";
  return [
    h("h2", "What the replay leaves out"),
    h(
      "ul.muted",
      [...result.notes, always].map((note) => h("li", note)),
    ),
  ];
}
