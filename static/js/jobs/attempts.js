// The Job page's timeline: each attempt's wait, start and run, and what ended it.

import { causePill } from "../failures/cause.js";
import { pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { capitalise, formatDuration, pluralise } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";
import { describeCulprit } from "../training/labels.js";
import { gpuTime } from "./goodput.js";
import { endOf, trackSpan } from "./history.js";

const LATEST_SHOWN = 10;
const END_REASON_TONES = {
  Succeeded: "good",
  WorkerFailed: "bad",
  Hung: "bad",
  Evicted: "bad",
  Cancelled: "plain",
  Suspended: "plain",
};

const took = (from, to) => formatDuration((to - from) / 1000);
const clock = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function attemptRow(attempt, queued, now, span) {
  const admitted = Date.parse(attempt.admittedAt);
  const ended = attempt.endedAt ? Date.parse(attempt.endedAt) : now;
  const started = attempt.startedAt ? Date.parse(attempt.startedAt) : ended;
  const tone = attempt.reason ? (END_REASON_TONES[attempt.reason] ?? "warn") : "good";
  const lost = attempt.goodput?.lostSeconds;
  const times = [
    queued !== null && `waited ${took(queued, admitted)}`,
    `started in ${took(admitted, started)}`,
    `ran ${took(started, ended)}`,
    lost > 0 && `lost ${gpuTime(lost)} of GPU time`,
  ];
  return h(
    "li",
    { key: attempt.epoch },
    h(
      "div.toolbar",
      h("strong", `Epoch ${attempt.epoch} on ${attempt.where}`),
      h("span.muted.end", times.filter(Boolean).join(" · ")),
    ),
    h(
      "div.track",
      queued !== null && span(queued, admitted, "queued"),
      span(admitted, started, "info"),
      attempt.startedAt && span(started, ended, tone),
    ),
    attempt.waitedFor && h("span.muted", `In the queue: ${attempt.waitedFor}`),
    attempt.reason &&
      h(
        "div.pills",
        pill([attempt.reason, tone]),
        causePill(attempt),
        attempt.culprit && h("strong.culprit", "Culprit: ", describeCulprit(attempt.culprit)),
        h("span.muted", attempt.message),
      ),
  );
}

export function attemptsTimeline(job) {
  const began = Date.parse(job.createdAt);
  const now = endOf(job) ? Date.parse(endOf(job)) : pageTime();
  const span = trackSpan(began, now);
  // An attempt waits from the end of the one before it, which is unknown if that one was never recorded.
  const endings = new Map([[0, job.createdAt], ...job.attempts.map((each) => [each.epoch, each.endedAt])]);
  const queuedAfter = (epoch) => (endings.get(epoch) ? Date.parse(endings.get(epoch)) : null);
  const rows = job.attempts.map((attempt) => attemptRow(attempt, queuedAfter(attempt.epoch - 1), now, span));
  const earlier = rows.splice(0, Math.max(0, rows.length - LATEST_SHOWN));
  const queued = queuedAfter(job.epoch);
  if (!job.admitted && queued !== null && (queued < now || !endOf(job))) {
    const title = job.suspended ? "Suspended" : job.held ? "Held" : "In the queue";
    // A job may have waited in the queue before it was suspended.
    const since = `${job.suspended ? "not running for" : "for"} ${took(queued, now)}`;
    const heading = h("div.toolbar", h("strong", title), h("span.muted.end", since));
    rows.push(h("li", { key: "queued" }, heading, h("div.track", span(queued, now, "queued"))));
  }
  const summary = h("summary", capitalise(pluralise(earlier.length, "earlier attempt")));
  return h(
    "ol.attempts",
    earlier.length > 0 && h("li", { key: "earlier" }, h("details", summary, h("ol.attempts", earlier))),
    rows,
    h("li", h("div.axis.muted", h("span", clock(began)), h("span", endOf(job) ? clock(now) : "now"))),
  );
}
