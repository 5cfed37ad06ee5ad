// Dates and times in the viewer's time zone.

import { capitalise } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";

const HALF_A_YEAR_MS = 183 * 86_400_000;
const format = (options) => {
  const formatter = new Intl.DateTimeFormat("en-GB", options);
  return (time) => formatter.format(new Date(time)).replace(",", "");
};
const twoDigits = (number) => String(number).padStart(2, "0");

export const ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;
export const formatClock = format({ hour: "2-digit", minute: "2-digit" });
export const formatDay = format({ weekday: "short", day: "numeric", month: "short" });
export const formatWeekday = format({ weekday: "short" });
export const formatDayOfMonth = format({ day: "numeric", month: "short" });
export const formatDate = format({ day: "numeric", month: "short", year: "numeric" });

/** The zone's offset at that time, such as "UTC+5:30". */
export function formatOffset(time) {
  const east = -new Date(time).getTimezoneOffset();
  const minutes = Math.abs(east) % 60;
  if (!east) return "UTC";
  return `UTC${east < 0 ? "−" : "+"}${Math.floor(Math.abs(east) / 60)}${minutes ? `:${twoDigits(minutes)}` : ""}`;
}

/** The local date as YYYY-MM-DD. */
export function localDate(time) {
  const date = new Date(time);
  return `${date.getFullYear()}-${twoDigits(date.getMonth() + 1)}-${twoDigits(date.getDate())}`;
}

/** The start of the local day that is so many days after this time's. A day may have 23 or 25 hours. */
export function midnight(time, days = 0) {
  const date = new Date(time);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + days).getTime();
}

/** Whether the clock shows this time twice that night, because it is put back. */
export function isRepeated(time) {
  const at = new Date(time).getTime();
  const offset = (hours) => new Date(at + hours * 3_600_000).getTimezoneOffset();
  const shift = (offset(3) - offset(-3)) / 60;
  return shift > 0 && offset(shift) !== offset(-shift);
}

const clockOf = (time) => formatClock(time) + (isRepeated(time) ? ` (${formatOffset(time)})` : "");

/** Such as "Tue 5 Jan 09:00", with the year if it is far from the present. */
export function formatMoment(time) {
  const date = new Date(time);
  const year = Math.abs(date - Date.now()) > HALF_A_YEAR_MS ? ` ${date.getFullYear()}` : "";
  return `${formatDay(time)}${year} ${clockOf(time)}`;
}

/** Text from the server, with its times in the viewer's zone. A quoted time is the user's own, and stays. */
export const localTimes = (text) =>
  text.replace(/(?<!')(\d{4}-\d\d-\d\d) (\d\d:\d\d(?::\d\d)?) UTC/g, (written, day, clock) => {
    const time = Date.parse(`${day}T${clock}Z`);
    return Number.isNaN(time) ? written : formatNear(time, pageTime());
  });

export const localSentence = (text) => capitalise(localTimes(text));

/** As `formatMoment`, without the day if it is that of `now`. */
export const formatNear = (time, now) => (midnight(time) === midnight(now) ? clockOf(time) : formatMoment(time));

export const formatPeriod = (start, end) => `${formatMoment(start)} to ${formatNear(end, start)}`;

/** A time as a form's field takes it. It has its offset if the local time alone could mean two moments. */
export function localInput(time) {
  const seconds = new Date(time).getSeconds();
  const offset = isRepeated(time) ? ` ${formatOffset(time).replace("−", "-")}` : "";
  return `${localDate(time)} ${formatClock(time)}${seconds ? `:${twoDigits(seconds)}` : ""}${offset}`;
}
