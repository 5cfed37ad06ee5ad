// Maintenances and reservations, here both called plans: their rows from the `calendar` feed, and words for them.

import { meter } from "../lib/components.js";
import { rowsUnder } from "../lib/feed.js";
import { byName, formatNumber, pluralise, sum } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";
import { formatMoment, formatNear } from "./times.js";

export const OUT_STATES = ["Draining", "Working", "Held", "Checking", "Failed"];
const PHASE_TONES = {
  Running: "info",
  Paused: "warn",
  Stopped: "bad",
  Cancelling: "warn",
  Succeeded: "good",
  Refused: "bad",
  Scheduled: "reserved",
  Active: "good",
};
const TURN_TONES = { Waiting: "plain", Held: "warn", Failed: "bad", Done: "good", Skipped: "plain" };

const parse = (timestamp) => (timestamp ? Date.parse(timestamp) : null);
export const planUrl = (kind, name) => `/calendar/?show=${kind}/${encodeURIComponent(name)}`;
export const isMaintenance = (plan) => plan.kind === "maintenance";
export const countNodes = (plan, states = Object.keys(plan.states)) => sum(states, (state) => plan.states[state] ?? 0);

/** When a maintenance began or may begin, and when it ended or is to have ended. */
function maintenanceSpan(row) {
  const from = parse(row.startedAt) ?? Math.max(parse(row.createdAt), parse(row.notBefore));
  if (row.finished) return { from: Math.min(from, parse(row.finishedAt) ?? from), to: parse(row.finishedAt) ?? from };
  return { from, to: Math.max(parse(row.deadline), parse(row.expectedEnd), pageTime()) };
}

/** The rows of one kind in the order of their starts, each with its `kind` and `key`, and `from` and `to` in ms. */
export function plansOf(source, kind) {
  const span = kind === "maintenance" ? maintenanceSpan : (row) => ({ from: parse(row.start), to: parse(row.end) });
  return rowsUnder(source, kind)
    .map(([name, row]) => ({ ...row, kind, key: `${kind}/${name}`, ...span(row) }))
    .sort((a, b) => a.from - b.from || byName(a.name, b.name));
}

export const allPlans = (source) => [...plansOf(source, "maintenance"), ...plansOf(source, "reservation")];
export const comingPlans = (source) => allPlans(source).filter((plan) => !plan.finished && plan.phase !== "Refused");

/** The plan's phase as [label, tone], or the trouble that it is in. */
export function planState(plan) {
  if (["Pending", "Running"].includes(plan.phase) && plan.blocked) return ["Blocked", "bad"];
  if (plan.phase === "Running" && plan.late) return ["Running late", "warn"];
  if (plan.short > 0 && !plan.finished) return [`Short of ${pluralise(plan.short, "GPU")}`, "bad"];
  return [plan.phase, PHASE_TONES[plan.phase] ?? "plain"];
}

/** A node's state in a maintenance as [label, tone]. */
export function turnState({ state, closing }, action) {
  if (closing) return ["Closing", "info"];
  return [state === "Working" && action === "Reboot" ? "Rebooting" : state, TURN_TONES[state] ?? "info"];
}

/** What a plan is for, such as "Reboot 64 nodes, 4 at a time" or "128 H100 GPUs for vision". */
export function planPurpose(plan) {
  if (!isMaintenance(plan)) {
    const gpus = pluralise(plan.gpus, `${plan.gpuModel && `${plan.gpuModel} `}GPU`);
    return `${gpus} for ${plan.queue}${plan.domainLabel && ", in one domain"}`;
  }
  const verb = {
    Command: `Run ${plan.command}${plan.thenReboot ? " and a reboot" : ""} on`,
    Webhook: `Call ${plan.webhook} for`,
  };
  const nodes = countNodes(plan) ? pluralise(countNodes(plan), "node") : "nodes";
  return `${verb[plan.action] ?? plan.action} ${nodes}, ${formatNumber(plan.maxUnavailable)} at a time`;
}

export function formatProgress(plan) {
  const done = `${formatNumber(countNodes(plan, ["Done"]))} of ${formatNumber(countNodes(plan))} done`;
  const out = countNodes(plan, OUT_STATES);
  return out ? `${done}, ${formatNumber(out)} out` : done;
}

/** One line on where a plan stands. */
export function planSummary(plan) {
  const now = pageTime();
  if (plan.from > now) return `${planPurpose(plan)} · from ${formatMoment(plan.from)}`;
  if (!isMaintenance(plan)) return `${planPurpose(plan)} · until ${formatNear(plan.to, now)}`;
  return `${formatProgress(plan)} · due ${formatNear(plan.deadline, now)}`;
}

export function planMeter(plan) {
  if (!isMaintenance(plan)) return meter(plan.gpus, [plan.use?.used, "reserved"], [plan.use?.lent, "out"]);
  const part = (tone, ...states) => [countNodes(plan, states), tone];
  const out = [part("info", "Draining", "Working", "Checking"), part("warn", "Held"), part("bad", "Failed")];
  return meter(countNodes(plan), part("good", "Done"), part("out", "Skipped"), ...out);
}
