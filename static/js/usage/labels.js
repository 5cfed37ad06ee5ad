// The words and figures of usage over time. The API sends hours and amounts as decimal text, and null for unknown.

import { formatHours } from "./chart.js";

/** As a filter's value, it chooses the rows that have no name. */
export const BLANK = "(none)";
export const DIMENSIONS = {
  team: { all: "All teams", blank: "No team" },
  queue: { all: "All queues", blank: "No queue" },
  person: { all: "All people", blank: "Unknown person" },
  model: { all: "All models", blank: "Unknown model" },
};

export const nameOf = (by, name) => name ?? DIMENSIONS[by].blank;
/** Waiting work has no GPU yet, so its model is the one that it asks for. */
export const waiterOf = (by, name) => (by === "model" ? `Asked for ${name ?? "any model"}` : nameOf(by, name));
export const formatGpuHours = (hours) => (hours == null ? "unknown" : formatHours(3600 * Number(hours)));
export const formatPercent = (share) => (share == null ? "unknown" : `${(100 * share).toFixed(1)}%`);

export function formatMoney(amount, currency) {
  if (amount == null) return "unpriced";
  const places = typeof amount === "string" ? (amount.split(".")[1] ?? "").length : 2;
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  return `${Number(amount).toLocaleString("en-US", digits)} ${currency}`;
}

/** Formats {share: "1.5"} as "1.5 share-hours". */
export const formatUnsized = (byUnit) =>
  Object.entries(byUnit)
    .map(([unit, hours]) => `${formatGpuHours(hours)} ${unit}-hours`)
    .join(" and ");

const inUtc = (day, parts) => new Date(`${day}T00:00Z`).toLocaleDateString("en-GB", { timeZone: "UTC", ...parts });
export const formatMonth = (month) => inUtc(`${month}-01`, { month: "long", year: "numeric" });
export const formatDay = (day) => inUtc(day, { day: "numeric", month: "short" });
export const formatMinute = (at) => new Date(at).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit" });
