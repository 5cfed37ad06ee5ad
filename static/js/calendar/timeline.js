// The calendar's picture: a row for each maintenance and reservation, over the running jobs, on one axis of time.

import { holderStyle } from "../lib/colours.js";
import { jobUrl, provenance } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { rowsUnder } from "../lib/feed.js";
import { byName, formatNumber, jobName, pluralise, shortName } from "../lib/format.js";
import { modelledTag } from "../scheduling/labels.js";
import { formatProgress, isMaintenance, planPurpose, planState, planUrl } from "./plans.js";
import { formatClock, formatNear, formatOffset, formatPeriod } from "./times.js";

const ROWS_SHOWN = 12; // of each kind
const LETTER_PIXELS = 6.6;
const NARROW_PIXELS = 560;

export const bar = (axis, kind, from, to) =>
  to >= from &&
  axis.overlaps(from, to) &&
  h("span.span", {
    class: [kind, from < axis.start && "open-start", to > axis.end && "open-end"].filter(Boolean).join(" "),
    style: axis.place(from, to),
  });

/** A bar's text. It goes beside the bar if there is room, and on a phone below it. A `roomy` bar takes it inside. */
function caption({ axis, pixels }, from, to, text, roomy = false) {
  const [left, right] = [axis.share(from), axis.share(to)];
  const needed = (text.length * LETTER_PIXELS + 20) / pixels;
  const percent = (share) => `${(100 * share).toFixed(2)}%`;
  if (pixels < NARROW_PIXELS) return h("span.caption.below", text);
  const fitsInside = roomy && right - left >= needed;
  if (!fitsInside && 1 - right >= needed) return h("span.caption", { style: { left: percent(right) } }, text);
  if (!fitsInside && left >= needed) return h("span.caption", { style: { right: percent(1 - left) } }, text);
  if (fitsInside) return h("span.caption", { style: { left: percent(left) } }, text);
  return h("span.caption.over", { style: { right: percent(Math.min(1 - right, Math.max(0, 1 - needed))) } }, text);
}

function maintenanceTrack(view, plan) {
  const { axis, now } = view;
  const state = planState(plan)[0];
  const progress =
    plan.phase === "Running" && state === "Running" ? formatProgress(plan) : `${state} · ${formatProgress(plan)}`;
  if (plan.finished) return [bar(axis, "solid", plan.from, plan.to), caption(view, plan.from, plan.to, progress)];
  const deadline = Date.parse(plan.deadline);
  const expected = plan.expectedEnd && Date.parse(plan.expectedEnd);
  const text = plan.from > now ? planPurpose(plan) : progress;
  return [
    bar(axis, "allowed", plan.from, deadline),
    expected && bar(axis, "expected", Math.max(now, plan.from), expected),
    plan.startedAt && bar(axis, "solid", plan.from, now),
    axis.has(deadline) && h("span.deadline", { style: axis.place(deadline) }),
    caption(view, plan.from, plan.to, `${text} · due ${formatNear(deadline, now)}`),
  ];
}

function reservationTrack(view, plan) {
  const [state, tone] = planState(plan);
  const trouble = tone === "bad" ? `${state} · ` : "";
  const use = plan.use ? ` · ${formatNumber(plan.use.used)} in use, ${formatNumber(plan.use.lent)} lent` : "";
  return [
    bar(view.axis, plan.phase === "Refused" ? "allowed" : "booked", plan.from, plan.to),
    caption(view, plan.from, plan.to, `${trouble}${planPurpose(plan)}${use}`, true),
  ];
}

function planRow(view, plan) {
  const [state, tone] = planState(plan);
  const summary = `${plan.name}: ${planPurpose(plan)}. ${state}. ${formatPeriod(plan.from, plan.to)}`;
  const own = isMaintenance(plan) ? "info" : "reserved";
  return h(
    "a.calendar-row",
    {
      key: plan.key,
      class: ["warn", "bad"].includes(tone) ? tone : plan.finished ? "plain" : own,
      href: planUrl(plan.kind, plan.name),
      title: summary,
      "aria-label": summary,
      "aria-current": plan.key === view.selected && "true",
      "data-show": plan.key,
    },
    h("span.row-name", h("strong.truncated", plan.name)),
    h("span.row-track", (isMaintenance(plan) ? maintenanceTrack : reservationTrack)(view, plan)),
  );
}

function planGroup(view, title, plans) {
  const { axis } = view;
  const inView = plans.filter((plan) => axis.overlaps(plan.from, plan.to));
  const foremost = inView.toSorted(
    (a, b) => (b.key === view.selected) - (a.key === view.selected) || a.finished - b.finished,
  );
  const shown = inView.filter((plan) => foremost.indexOf(plan) < ROWS_SHOWN);
  const later = plans.filter((plan) => plan.from >= axis.end && !plan.finished);
  const note =
    inView.length > shown.length
      ? `${formatNumber(inView.length - shown.length)} more in the table`
      : !shown.length && "None in this range";
  const next =
    later.length > 0 &&
    h("button.later", { type: "button", "data-time": later[0].from }, `${formatNumber(later.length)} later ›`);
  return h(
    "section.calendar-group",
    { key: title, "aria-label": title },
    h("header", h("h2", title), note && h("small.muted", note), next),
    shown.map((plan) => planRow(view, plan)),
  );
}

/** How many GPUs today's jobs can still hold, as an area that steps down at their time limits. */
function heldRow(view, { gpus, unlimited, steps }) {
  const { axis, now } = view;
  const point = (time, held) => `${(100 * axis.share(time)).toFixed(2)}% ${(100 - (100 * held) / gpus).toFixed(1)}%`;
  const corners = [point(now, 0), point(now, gpus)];
  let held = gpus;
  for (const [at, left] of steps) {
    const time = Math.max(now, Date.parse(at));
    corners.push(point(time, held), point(time, left));
    held = left;
  }
  corners.push(point(Infinity, held), point(Infinity, 0));
  const last = steps.length > 0 && formatNear(Math.max(now, Date.parse(steps.at(-1)[0])), now);
  const words = [
    last && `${unlimited ? pluralise(gpus - unlimited, "GPU") : "All"} free by ${last}`,
    unlimited > 0 && `${pluralise(unlimited, "GPU")} with no time limit`,
  ];
  return h(
    "div.calendar-row.held-gpus",
    { key: "held" },
    h("span.row-name", h("span.truncated", "All of them"), h("small.muted", pluralise(gpus, "GPU"))),
    h(
      "span.row-track",
      h("span.area", { style: { "clip-path": `polygon(${corners.join(",")})` } }),
      h("span.caption", { class: view.pixels < NARROW_PIXELS && "below" }, words.filter(Boolean).join(" · ")),
    ),
  );
}

function jobRow(view, [key, job]) {
  const [from, to] = [Date.parse(job.since), job.endsBy ? Math.max(view.now, Date.parse(job.endsBy)) : Infinity];
  const text = job.endsBy ? `ends by ${formatNear(to, view.now)}` : "no time limit";
  return (
    view.axis.overlaps(from, to) &&
    h(
      "a.calendar-row.job",
      { key, href: jobUrl(key), title: jobName(key), style: holderStyle(key, job.colour) },
      h("span.row-name", h("span.truncated", shortName(key)), h("small.muted", pluralise(job.gpus, "GPU"))),
      h(
        "span.row-track",
        bar(view.axis, "solid", from, view.now),
        bar(view.axis, "expected", view.now, to),
        caption(view, from, to, text),
      ),
    )
  );
}

function jobGroup(view, ends) {
  const held = ends.rows.get("held");
  const endOf = ([, job]) => job.endsBy ?? "never";
  const largest = rowsUnder(ends, "job").sort((a, b) => byName(endOf(b), endOf(a)));
  const rows = largest.map((each) => jobRow(view, each)).filter(Boolean);
  const note = held?.jobs
    ? [`${formatNumber(held.jobs)} in all, each to its time limit · `, modelledTag()]
    : ends.known && "None holds a whole GPU";
  const simulated = provenance() !== "measured" && held?.jobs > 0 && h("span.provenance", `, ${provenance()}`);
  return h(
    "section.calendar-group",
    { key: "jobs", "aria-label": "Running jobs" },
    h("header", h("h2", "Running jobs"), h("small.muted", note, simulated)),
    held?.gpus > 0 && view.now < view.axis.end && heldRow(view, held),
    rows,
  );
}

/** The labels of an axis, and the lines that run down from them behind the rows. */
export function ruler({ axis, now, pixels }) {
  const ticks = axis.ticks(pixels);
  const weekend = ([start]) => [0, 6].includes(new Date(start).getDay()) && axis.days().length > 3;
  const change = axis.clockChange();
  return h(
    "div.ruler",
    { key: "ruler", "aria-hidden": "true" },
    axis
      .days()
      .filter(weekend)
      .map((day) => h("span.weekend", { style: axis.place(...day) })),
    ticks.map(([at, label]) => h("span.tick", { style: axis.place(at) }, (1 - axis.share(at)) * pixels > 40 && label)),
    change &&
      h(
        "span.clock-change",
        { style: axis.place(change.at), class: axis.share(change.at) > 0.6 && "flipped" },
        h("small", `Clocks go ${change.forward ? "forward" : "back"} to ${formatOffset(change.at)}`),
      ),
    axis.has(now) && h("span.now-line", { style: axis.place(now) }, h("b", formatClock(now))),
  );
}

/** `view` has the `axis`, its width in `pixels`, `now`, and the key of the `selected` plan. */
export function timeline(view, plans, ends) {
  return [
    ruler(view),
    planGroup(view, "Maintenance", plans.filter(isMaintenance)),
    planGroup(
      view,
      "Reservations",
      plans.filter((plan) => !isMaintenance(plan)),
    ),
    jobGroup(view, ends),
  ];
}
