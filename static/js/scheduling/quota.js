// A queue's quota as a bar: its use of its guarantee, what it has borrowed, and its limit.

import { h } from "../lib/dom.js";
import { formatList, formatNumber, formatShortDuration } from "../lib/format.js";

// A queue that counts shares and slices holds fractions of a GPU.
const figure = (gpus) => gpus.toLocaleString("en-US", { maximumFractionDigits: 2 });
const inGpus = (gpus) => `${figure(gpus)} GPU${gpus === 1 ? "" : "s"}`;
// A row that an earlier release recorded has only `used`.
const heldBy = ({ counted, used }) => counted ?? used;

/** The GPUs that a bar must span to show these queues on one scale. */
export function quotaScale(queues) {
  const largest = queues.reduce((found, each) => Math.max(found, each.used, each.guaranteed, each.limit ?? 0), 1);
  // The scale grows in steps, so that the other bars stay still while one queue borrows.
  const step = 2 ** Math.max(0, Math.floor(Math.log2(largest)) - 1);
  return step * Math.ceil(largest / step);
}

export function quotaBar(queue, scale) {
  const { guaranteed, limit, foreign, countForeignPods } = queue;
  const used = heldBy(queue);
  const own = Math.min(used, guaranteed);
  const borrowed = Math.max(0, used - guaranteed);
  const percent = (gpus) => `${((100 * gpus) / scale).toFixed(2)}%`;
  const part = (kind, from, gpus) => h("span", { class: kind, style: { left: percent(from), width: percent(gpus) } });
  const legendItem = (kind, text) => h("span", h("i", { class: kind }), text);
  return h(
    "div.quota",
    h(
      "div.quota-bar",
      { "aria-hidden": "true" },
      part("allowed", 0, limit ?? scale),
      part("guaranteed", 0, guaranteed),
      part("own", 0, own),
      part("borrowed", guaranteed, borrowed),
      limit !== null && h("span.limit", { style: { left: percent(limit) } }),
    ),
    h(
      "div.quota-legend",
      guaranteed
        ? legendItem("own", `${figure(own)} of ${formatNumber(guaranteed)} guaranteed`)
        : h("span", "no guarantee"),
      borrowed > 0 && legendItem("borrowed", `${figure(borrowed)} borrowed`),
      limit === null ? h("span", "no limit") : legendItem("limit", `limit ${formatNumber(limit)}`),
      foreign > 0 && h("span", `${inGpus(foreign)} through other schedulers, ${countForeignPods ? "" : "not "}counted`),
    ),
  );
}

export function accessRules({ namespaces, maxPriority, allowedTolerations }) {
  return [
    namespaces && (namespaces.length ? `for ${formatList(namespaces)}` : "closed"),
    maxPriority !== null && `priority up to ${formatNumber(maxPriority)}`,
    allowedTolerations && `tolerating ${formatList(allowedTolerations) || "no taint"}`,
  ].filter(Boolean);
}

export function runningRules(queue) {
  const { defaultTimeLimitSeconds, maxTimeLimitSeconds, countFractions } = queue;
  const { minRunSeconds, timeSharing, usageHalfLifeSeconds } = queue;
  return [
    defaultTimeLimitSeconds && `runs ${formatShortDuration(defaultTimeLimitSeconds)} by default`,
    maxTimeLimitSeconds && `${formatShortDuration(maxTimeLimitSeconds)} at most`,
    minRunSeconds && `${timeSharing ? "shares time" : "may be preempted"} after ${formatShortDuration(minRunSeconds)}`,
    usageHalfLifeSeconds && `past usage halves in ${formatShortDuration(usageHalfLifeSeconds)}`,
    countFractions && "counts shares and slices",
  ].filter(Boolean);
}

export const formatHeld = (queue) => `holds ${inGpus(heldBy(queue))}`;
