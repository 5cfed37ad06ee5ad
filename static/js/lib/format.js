// Formatting of numbers, names, lists and durations.

import { pageTime } from "../rewind/clock.js";

const withCommas = new Intl.NumberFormat("en-US").format; // many times faster than toLocaleString

export const formatNumber = (value) => (typeof value === "number" ? withCommas(value) : (value ?? "unknown"));
/** A number with its noun, such as "3 nodes". */
export const pluralise = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
/**
 * Capitalises the first letter, unless the first word has a digit or a slash: that is a name, such as h100-a1 or
 * team/job.
 */
export const capitalise = (text) => (/^\S*[\d/]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
/** The display name for a job's key. A GpuGroup is shown under the name of the Job or pod group that it represents. */
export const jobName = (key) => key.replace(/\/group:(?:[a-z]+-)?/, "/");
export const shortName = (key) => jobName(key).slice(key.indexOf("/") + 1);
export const ownerOf = (holder) => holder.array ?? holder.job ?? holder.vm?.replace("/", "/vm:") ?? holder.pod;
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const timeSince = (timestamp) => formatDuration((pageTime() - Date.parse(timestamp)) / 1000);

export const UNITS = { card: "card", share: "share", slice: "MIG slice", vgpu: "vGPU", unknown: "GPU" };

/** Formats {card: 8, share: 2} as "8 cards, 2 shares". Different units are never added together. */
export function formatAmounts(byUnit) {
  const present = Object.keys(UNITS).filter((unit) => byUnit[unit]);
  return present.map((unit) => pluralise(byUnit[unit], UNITS[unit])).join(", ");
}

/** Formats a list as "a, b, c and 2 more". Pass `total` if the list has already been truncated. */
export function formatList(items, limit = 3, total = items.length) {
  return items.slice(0, limit).join(", ") + (total > limit ? ` and ${formatNumber(total - limit)} more` : "");
}

export function formatDuration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor((whole % 86400) / 3600)} h`;
}

/** A duration without a second part of zero: "5 min" for "5 min 0 s". */
export const formatShortDuration = (seconds) => formatDuration(seconds).replace(/ 0 \w+$/, "");
