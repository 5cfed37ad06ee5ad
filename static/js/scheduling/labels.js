// Labels for the scheduler's results: why a job waits, when it may start, and how long its all-reduce takes.

import { localSentence } from "../calendar/times.js";
import { h } from "../lib/dom.js";
import { capitalise, formatNumber, pluralise } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";

const threeDigits = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 6 });

function formatSize(size) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(size) / 3)));
  return `${threeDigits(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** An estimated wait, rounded coarsely so that it does not look like an exact countdown. */
export function formatEstimate(seconds) {
  if (seconds < 10) return "any moment";
  if (seconds < 55) return `in about ${10 * Math.round(seconds / 10)} s`;
  if (seconds < 5400) return `in about ${Math.round(seconds / 60)} min`;
  return `in about ${seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`}`;
}

export const secondsUntil = (timestamp) => (timestamp ? (Date.parse(timestamp) - pageTime()) / 1000 : null);
export const modelledTag = () => h("span.provenance", "modelled");

/** Why a job waits and when it may start, as pairs for `descriptionList`. */
export function pendingDetails({ message, position, remedy, waitSeconds, basis, farBack }, queue) {
  const unplaced = farBack ? `Far back in ${queue}` : "None: it cannot run until something changes";
  const start =
    waitSeconds === null
      ? [h("span", "Unknown"), basis && h("small.muted", `${capitalise(basis)}.`)]
      : [
          h("span", h("b", capitalise(formatEstimate(waitSeconds))), " ", modelledTag()),
          h("small.muted", `Based on ${basis}.`),
        ];
  return [
    ["Why", localSentence(message)],
    ["Position", position ? `${formatNumber(position)} in ${queue ?? "its queue"}` : unplaced],
    ["Remedy", localSentence(remedy)],
    ["Start", position > 0 && start],
  ];
}

export function ringDetails(ring) {
  if (!ring) return [];
  const time = ring.seconds < 1 ? `${threeDigits(ring.seconds * 1000)} ms` : `${threeDigits(ring.seconds)} s`;
  const assumed = "Bandwidth is assumed: no GpuTopology gives it for every link of this ring.";
  return [
    ["All-reduce", h("span", h("b", time), ` for ${formatSize(ring.gradientBytes)} `, modelledTag())],
    [
      "Slowest link",
      [
        h("span", `${capitalise(ring.slowestLink)}, ${formatSize(ring.bytesPerSecond)}/s`),
        ring.assumed && h("small.muted", assumed),
      ],
    ],
  ];
}

export function victimOutcome({ workers, requeueable }) {
  const outcome = requeueable ? "queues again in its old place" : "bare pods cannot be requeued";
  return `${pluralise(workers, "worker")}; ${outcome}`;
}
