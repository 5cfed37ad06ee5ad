// Labels for a node's states.
import { REPAIR_PHASE_TONES } from "../health/labels.js";

const HEALTH_TONES = { ...REPAIR_PHASE_TONES, Maintenance: "info" };
const LIVENESS_TONES = { Up: "good", Suspect: "warn", Dead: "bad", Unknown: "plain" };

function livenessState({ liveness, ready, health }) {
  const silent = ["Suspect", "Dead"].includes(liveness) || (liveness === "Up" && !ready);
  if (silent && health === "Maintenance") return ["Offline", "plain", "offline"]; // as it is while it reboots
  if (liveness === "Up" && !ready) return ["Not ready", "warn", "notReady"];
  return [liveness, LIVENESS_TONES[liveness], liveness.toLowerCase()];
}

/** The states that keep work off a node, whatever its liveness: a repair, maintenance, acceptance, and a cordon. */
function restrictions({ health, cordoned, unschedulable, unchecked, claim }) {
  const unhealthy = !["Healthy", "Unknown"].includes(health);
  const states = unhealthy ? [[health, HEALTH_TONES[health] ?? "bad", health.toLowerCase()]] : [];
  if (unchecked) states.push(["In acceptance", "info", "unchecked"]);
  if (cordoned && (!unhealthy || health === "Condemned")) {
    states.push(claim?.holds && !unschedulable ? ["Held", "info", "held"] : ["Cordoned", "info", "cordoned"]);
  }
  return states;
}

/** The states that limit which work a node takes, while it goes on working. */
export function plannedStates({ closing, reserved = [] }) {
  return [
    ...(closing ? [["Closing", "info", "closing"]] : []),
    ...reserved.map((queue) => [`Reserved for ${queue}`, "reserved", "reserved"]),
  ];
}

/** A node's states as [label, tone, key], the most severe first. Decisions compare the key, never the label. */
export function nodeStates(node) {
  const liveness = livenessState(node);
  const expected = liveness[2] === "up" || node.health === "Maintenance";
  return [
    ...(expected ? [...restrictions(node), liveness] : [liveness, ...restrictions(node)]),
    ...plannedStates(node),
  ];
}

/** The `summary` feed's counts of nodes by state, without those that are out for a maintenance. */
export function unplannedCounts(summary) {
  const planned = summary.rows.get("maintenance") ?? {};
  const counts = Object.entries(summary.rows.get("nodes")).map(([state, all]) => [state, all - (planned[state] ?? 0)]);
  return Object.fromEntries(counts);
}

/** The key of a node's most severe state, such as "up", "dead" or "draining". */
export const nodeStateKey = (node) => nodeStates(node)[0][2];
