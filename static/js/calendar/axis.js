// The stretch of time that the calendar shows, which is kept in the URL as `range` and `from`, and its ticks.

import { queryParam } from "../lib/filters.js";
import {
  formatClock,
  formatDate,
  formatDay,
  formatDayOfMonth,
  formatMoment,
  formatNear,
  formatWeekday,
  localDate,
  midnight,
} from "./times.js";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const LABEL_PIXELS = 58;
const TICK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => minutes * MINUTE);
/** How many days each range has, and how many of them lie before today. The hour is the only other range. */
const RANGES = { day: [1, 0], week: [7, 1], month: [30, 3] };

export class Axis {
  constructor(start, end) {
    Object.assign(this, { start, end });
  }

  /** The axis of a range that shows this time near its start. */
  static around(range, time) {
    if (range !== "hour") return Axis.from(range, midnight(time, -RANGES[range][1]));
    return Axis.from(range, Math.floor(time / (5 * MINUTE)) * 5 * MINUTE - 15 * MINUTE);
  }

  static from(range, start) {
    const axis = new Axis(start, range === "hour" ? start + HOUR : midnight(start, RANGES[range][0]));
    return Object.assign(axis, { range });
  }

  /** The axis that the URL asks for. Without a `from` that can be read, it follows `now`. */
  static requested(now) {
    const range =
      queryParam("range") === "hour" || Object.hasOwn(RANGES, queryParam("range")) ? queryParam("range") : "week";
    const from = queryParam("from");
    const start = /^\d{4}-\d\d-\d\d(T|$)/.test(from) ? Date.parse(from.includes("T") ? from : `${from}T00:00`) : NaN;
    if (Number.isNaN(start)) return Axis.around(range, now);
    return Axis.from(range, range === "hour" ? start : midnight(start));
  }

  /** The next axis of this range, or with -1 the one before. */
  shifted(steps) {
    const { range, start } = this;
    return Axis.from(range, range === "hour" ? start + steps * HOUR : midnight(start, steps * RANGES[range][0]));
  }

  /** The value of `from` that asks for this axis. */
  get from() {
    return this.range === "hour" ? new Date(this.start).toISOString().replace(":00.000", "") : localDate(this.start);
  }

  get title() {
    if (this.range === "hour") return `${formatMoment(this.start)} to ${formatNear(this.end, this.start)}`;
    const first = this.range === "day" ? formatWeekday(this.start) : `${formatDayOfMonth(this.start)} to`;
    return `${first} ${formatDate(this.end - 1)}`;
  }

  has(time) {
    return time >= this.start && time < this.end;
  }

  overlaps(start, end) {
    return start < this.end && end >= this.start;
  }

  /** Where a time is, from 0 to 1. A time outside the axis is at its nearer end. */
  share(time) {
    return Math.min(1, Math.max(0, (time - this.start) / (this.end - this.start)));
  }

  /** The style of an element that is at this time, or that spans these times. */
  place(start, end) {
    const percent = (share) => `${(100 * share).toFixed(2)}%`;
    const left = percent(this.share(start));
    return end === undefined ? { left } : { left, width: percent(Math.max(0, this.share(end) - this.share(start))) };
  }

  /** The local days that the axis touches, as [start, end]. */
  days() {
    const found = [];
    for (let at = midnight(this.start); at < this.end; at = midnight(at, 1)) found.push([at, midnight(at, 1)]);
    return found;
  }

  /** The ticks as [time, label], as many as have room in this width. */
  ticks(pixels) {
    const least = ((this.end - this.start) * LABEL_PIXELS) / Math.max(pixels, LABEL_PIXELS);
    const step = TICK_STEPS.find((each) => each >= least);
    return step && this.end - this.start <= 3 * DAY ? this.#clockTicks(step) : this.#dayTicks(least / DAY);
  }

  /** They go by the local clock, so an hour that is skipped has none, and one that is repeated has them twice. */
  #clockTicks(step) {
    const found = [];
    const grain = Math.min(step, step % (15 * MINUTE) ? MINUTE : 15 * MINUTE);
    for (let at = Math.ceil(this.start / grain) * grain; at < this.end; at += grain) {
      const local = at - new Date(at).getTimezoneOffset() * MINUTE;
      if (local % step === 0)
        found.push([at, at === midnight(at) && at > this.start ? formatWeekday(at) : formatClock(at)]);
    }
    return found;
  }

  #dayTicks(daysNeeded) {
    const weekdaysFit = this.range === "week" && daysNeeded > 1 && daysNeeded < 1.5;
    const every = weekdaysFit ? 1 : Math.ceil(daysNeeded);
    const starts = this.days().map(([start]) => start);
    const label = weekdaysFit ? formatWeekday : daysNeeded < 0.7 ? formatDay : formatDayOfMonth;
    return starts.filter((at) => this.has(at)).flatMap((at, index) => (index % every ? [] : [[at, label(at)]]));
  }

  /** When the zone's offset changes, if it does on this axis. */
  clockChange() {
    const offset = (time) => new Date(time).getTimezoneOffset();
    let [before, after] = [this.start, this.end - 1];
    if (offset(before) === offset(after)) return null;
    while (after - before > 1) {
      const middle = Math.floor((before + after) / 2);
      if (offset(middle) === offset(before)) before = middle;
      else after = middle;
    }
    return { at: after, forward: offset(after) < offset(before) };
  }
}
