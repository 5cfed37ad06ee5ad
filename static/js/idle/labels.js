// What has been done about a job's idle GPUs, in words.

import { pill } from "../lib/components.js";
import { formatNumber, formatShortDuration, pluralise } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";

const secondsUntil = (timestamp) => (Date.parse(timestamp) - pageTime()) / 1000;
export const isKept = (keptUntil) => Boolean(keptUntil) && secondsUntil(keptUntil) > 0;
export const localTime = (timestamp) =>
  new Date(timestamp).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** How soon a warning's suspension comes. It waits for a reading from after its time, so it can be a little late. */
export function countdown({ suspendAt }) {
  const seconds = secondsUntil(suspendAt);
  return seconds >= 1 ? `in ${formatShortDuration(seconds)}` : "at any moment";
}

/** Such as "Its 8 GPUs had been idle for 2 h". */
export function finding({ gpus, held, since, at }) {
  const all = held === 1 ? "GPU" : pluralise(held, "GPU");
  const seconds = (Date.parse(at) - Date.parse(since)) / 1000;
  const rounded = seconds < 120 ? seconds : 60 * Math.round(seconds / 60);
  return `${gpus < held ? `${formatNumber(gpus)} of its` : "Its"} ${all} had been idle for ${formatShortDuration(rounded)}`;
}

/** The badge of a job that has been warned or is kept. */
export function idlePill(notice, keptUntil) {
  if (notice?.state === "Warned") return pill([notice.suspendAt ? `Suspends ${countdown(notice)}` : "Warned", "warn"]);
  return isKept(keptUntil) && pill([`Kept for ${formatShortDuration(secondsUntil(keptUntil))}`, "info"]);
}

/** The badge for a list of jobs, where the state alone would not say that a job is idle. */
export const idleWarningPill = (job) => job.idle?.state === "Warned" && !job.endedAt && pill(["Idle", "warn"]);
