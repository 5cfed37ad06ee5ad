// The Fleet page's telemetry: GPU utilisation, and the pods that hold GPUs without using them.

import { jobLink, meter, nodeLink } from "../lib/components.js";
import { h } from "../lib/dom.js";
import {
  capitalise,
  formatAmounts,
  formatNumber,
  formatShortDuration,
  pluralise,
  shortName,
  sum,
  timeSince,
  UNITS,
} from "../lib/format.js";
import { formatPercent, problemSentence } from "./labels.js";
import { BUCKET_NAMES, bucketStyle, utilisationBucket } from "./scale.js";

const DEVICES_NAMED = 4;

function idleAmount({ unit, units, held, model }) {
  const amount =
    units < held ? `${formatNumber(units)} of ${pluralise(held, UNITS[unit])}` : pluralise(units, UNITS[unit]);
  return [amount, model && h("span.muted", ` · ${model.replaceAll("-", " ").replace(/^NVIDIA /, "")}`)];
}

function idleLocation({ node, devices }) {
  const named = devices.length > 0 && devices.length <= DEVICES_NAMED;
  return [nodeLink(node), named && h("span.muted", ` · GPU ${devices.join(", ")}`)];
}

export const IDLE_COLUMNS = [
  ["Holder", ({ job, pod }) => (job ? jobLink(job) : shortName(pod))],
  ["Utilisation", (each) => `${each.devices.length ? "" : "at most "}${formatPercent(each.utilisation)}`, "numeric"],
  ["Idle GPUs", idleAmount],
  ["Idle for", (each) => timeSince(each.since), "numeric"],
  ["Node", idleLocation],
  ["Namespace", (each) => each.namespace],
  ["Submitted by", (each) => each.submittedBy ?? h("span.muted", "not recorded")],
];

/** The notes above the idle list: what counts as idle, and which nodes could not be read. */
export function idleNotes(idle, status) {
  if (!idle || !status) return [];
  const rule = `Under ${idle.percent}% in every reading for ${formatShortDuration(idle.seconds)}, or for its queue's idle time.`;
  const listed =
    idle.pods > idle.holders.length && ` These are the largest ${idle.holders.length} of ${formatNumber(idle.pods)}.`;
  const unread = ({ problem, nodes, example }) =>
    h(
      "p.muted",
      { key: problem },
      "Not read: ",
      nodeLink(example),
      nodes > 1 && ` and ${formatNumber(nodes - 1)} more`,
      `. ${problemSentence(problem)}`,
    );
  return [
    status.nodesRead > 0 && h("p.muted", rule, listed),
    status.problems.map(unread),
    status.historyProblem && h("p.error-text", `No history is kept: ${status.historyProblem}.`),
  ];
}

export function whenNoneIdle(status) {
  if (status?.problem) return `${capitalise(status.problem)}.`;
  if (status?.cardsRead && !status.idleKnown) return "Not known yet: the readings do not go back far enough.";
  if (status?.cardsRead) return "No GPU with a reading is held and idle.";
  return status?.roundAt ? "Unknown: no GPU reports its utilisation." : "Waiting for the first readings.";
}

/** The content of the utilisation tile, as [value, caption, bar, note]. */
export function utilisationTile(idle, status) {
  const waste = idle?.pods > 0 && h("a", { href: "#idle" }, `${formatAmounts(idle.units)} held but idle`);
  const unread = status.nodes - status.nodesRead;
  const none = status.idleKnown ? "none held but idle" : "too soon to tell which are idle";
  const note = waste || (unread ? `${pluralise(unread, "node")} not read` : none);
  return [
    formatPercent(status.utilisation),
    `over ${pluralise(status.cardsRead, "card")}`,
    meter(100, [status.utilisation]),
    note,
  ];
}

/** How many devices are in each bucket of the colour scale, from rows of the telemetry feed. */
export function utilisationHistogram(rows) {
  const values = rows.flatMap((row) => row?.utilisation ?? []).filter((value) => value !== null);
  const steps = Map.groupBy(values, utilisationBucket);
  const unread = sum(rows, (row) => (row?.utilisation?.some((value) => value !== null) ? 0 : 1));
  const line = (name, step) => {
    const size = steps.get(step)?.length ?? 0;
    const parts = [h("span.swatch"), h("span", name), h("span.muted", pluralise(size, "device"))];
    return h("div.holder", { key: name, style: bucketStyle(step) }, parts, meter(values.length, [size]));
  };
  return [
    BUCKET_NAMES.map(line).reverse(),
    unread > 0 && h("small.muted", `${pluralise(unread, "node")} with no reading`),
  ];
}
