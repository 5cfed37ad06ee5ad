// Labels for repairs and faults.

import { h } from "../lib/dom.js";
import { capitalise, formatNumber, timeSince } from "../lib/format.js";

export const REPAIR_PHASE_TONES = {
  Pending: "bad",
  Cordoned: "info",
  Draining: "warn",
  Remediating: "warn",
  Validating: "info",
  Quarantined: "bad",
  Healthy: "good",
  Cancelled: "plain",
  Drained: "plain",
};

export const FAULT_KINDS = {
  OffBus: "Off the bus",
  MemoryECC: "Memory errors",
  DeviceFault: "Device fault",
  LinkFlap: "Link down",
  AppFault: "Job fault",
};
/** Each state of a repair step as [label, tone, icon]. */
export const STEP_STATES = {
  Passed: ["passed", "good", "✓"],
  Failed: ["failed", "bad", "✕"],
  Skipped: ["skipped", "plain", "↷"],
  Stopped: ["stopped", "plain", "■"],
  UnderWay: ["in progress", "info", "▸"],
  Ahead: ["not reached", "plain", "·"],
};

export const actionName = (action) => (action === "BurnIn" ? "Burn-in" : action);
export const repairUrl = (name) => `/health/?repair=${encodeURIComponent(name)}`;
export const repairState = ({ phase }) => [phase === "Pending" ? "Condemned" : phase, REPAIR_PHASE_TONES[phase]];
export function repairCause({ maintenance, drainOnly, summary, reason }) {
  if (maintenance) return `Maintenance ${maintenance}${reason && `: ${reason}`}`;
  return drainOnly ? `Drain: ${reason}` : capitalise(summary || reason);
}
export const faultName = ({ kind, code, rule }) =>
  (rule || FAULT_KINDS[kind]) + (code === null ? "" : ` · ${rule ? "code" : "Xid"} ${code}`);

export function timeAgo(timestamp) {
  return h(
    "time.muted",
    { datetime: timestamp, title: new Date(timestamp).toLocaleString() },
    `${timeSince(timestamp)} ago`,
  );
}

/** The rows of the health feed whose keys start with `kind/`. */
export function rowsOf(rows, kind) {
  return [...rows].filter(([key]) => key.startsWith(`${kind}/`)).map(([, row]) => row);
}

/** How many things in one of the Health page's views need a look. */
export const countBadge = (count, tone) => count > 0 && h("span.badge", { class: tone }, formatNumber(count));
