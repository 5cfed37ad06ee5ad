// The words and the formats of the What if page.

import { formatNumber, formatShortDuration, pluralise } from "../lib/format.js";

/** The three outcomes of a period, by their keys in a result. */
export const OUTCOMES = {
  recorded: "Recorded",
  unchanged: "Replayed unchanged",
  changed: "With your changes",
};
export const outcomesOf = (result) => Object.keys(OUTCOMES).filter((key) => result[key]);

export const POLICIES = {
  default: "The scheduler with each queue's own settings.",
  "time-sharing": "Long jobs that checkpoint give way after their minimum run time, by default 2 hours.",
  "first-free": "Strict order of arrival, with no queues or priorities.",
};

export const formatWait = (seconds) => formatShortDuration(Math.round(seconds));
export const formatShare = (percent) => `${percent.toFixed(percent && percent < 9.95 ? 1 : 0)}%`;
export const kindName = ({ model, gpus }) => `${gpus} × ${model.replace(/^NVIDIA-/, "") || "GPU"}`;

const moments = new Intl.DateTimeFormat("en-GB", {
  day: "numeric",
  month: "short",
  hour: "2-digit",
  minute: "2-digit",
});
export const formatMoment = (time) => moments.format(new Date(time));
export const formatPeriod = ({ from, to }) => moments.formatRange(new Date(from), new Date(to));

/** A phrase for each change that a replay was asked to make. */
export function changesOf({ policy, allCheckpoint, queues, nodes }) {
  const quota = ({ name, guaranteed, limit, weight }) =>
    `${name}: ${formatNumber(guaranteed)} guaranteed, ${limit == null ? "no limit" : `limit ${formatNumber(limit)}`}, weight ${weight}`;
  const more = (kind) =>
    `${pluralise(Math.abs(kind.add), `${kind.add > 0 ? "more" : "fewer"} node`)} of ${kindName(kind)}`;
  return [
    ...nodes.filter(({ add }) => add).map(more),
    ...queues.map(quota),
    policy !== "default" && policy,
    allCheckpoint && "every job checkpoints",
  ].filter(Boolean);
}
