// A job in its queue's lane: a card while it waits, preempts or is preempted, and a chip once it has its nodes. An
// array has a card while it runs too.

import { localSentence, localTimes } from "../calendar/times.js";
import { smallGrid } from "../jobs/array-states.js";
import { jobSize, jobState, jobStateKey } from "../jobs/labels.js";
import { pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { capitalise, formatNumber, jobName, shortName, timeSince } from "../lib/format.js";
import { formatEstimate, modelledTag, secondsUntil } from "./labels.js";

const DOTS_SHOWN = 12;

function estimateDetails({ position, remedy, startsAt, basis }) {
  const start = startsAt
    ? [
        h("b", capitalise(formatEstimate(secondsUntil(startsAt)))),
        " ",
        modelledTag(),
        h("span.muted", ` · based on ${basis}`),
      ]
    : h("span.muted", `Unknown: ${basis}`);
  return [
    remedy && [h("dt", "Remedy"), h("dd", { title: localTimes(remedy) }, localSentence(remedy))],
    position > 0 && [h("dt", "Start"), h("dd", { title: basis }, start)],
  ];
}

/** The message without the further causes that are in `said` already, such as a maintenance that holds all jobs up. */
export function withoutRepeats(message, said) {
  const [first, ...causes] = message.split("; ");
  const news = causes.filter((cause) => !said.has(cause));
  for (const cause of causes) said.add(cause);
  return [first, ...news, ...(news.length < causes.length ? ["otherwise as above"] : [])].join("; ");
}

/**
 * The card of a job that is not running yet. `position` is 0 for a job that has no position in its queue. `said` has
 * the causes that the cards above it have given, and gets this one's.
 */
export function queuedJobCard(job, attributes, position, said) {
  const dots = Array.from({ length: job.array ? 0 : Math.min(job.workers, DOTS_SHOWN) }, () => h("span.swatch"));
  const notes = [
    job.source,
    job.priority !== 0 && `priority ${formatNumber(job.priority)}`,
    !(job.admitted || job.suspended || job.array?.running) &&
      `for ${timeSince(job.attempts.at(-1)?.endedAt ?? job.createdAt)}`,
  ];
  const message = job.message || "not yet seen by the scheduler";
  const mark = position ? formatNumber(position) : job.admitted || job.array?.running ? "→" : job.stopping ? "←" : "–";
  return h(
    "a.queued-job",
    attributes,
    h(
      "span.position",
      { class: position ? "" : "aside", title: position ? "Position in its queue" : "It has no position in its queue" },
      mark,
    ),
    h(
      "span.title",
      h("strong.truncated", { title: jobName(attributes.key) }, shortName(attributes.key)),
      jobStateKey(job) !== "waiting" && pill(jobState(job)),
      h("small.muted", notes.filter(Boolean).join(" · ")),
    ),
    h("span.worker-dots", jobSize(job), dots),
    job.array && h("p.array-line", smallGrid(job, 2, 40)),
    h("p.blocker", { title: localTimes(message) }, localSentence(withoutRepeats(message, said))),
    job.explanation && h("dl", estimateDetails(job.explanation)),
  );
}

export function runningJobChip(attributes) {
  const { key } = attributes;
  return h("a.chip", { ...attributes, title: jobName(key) }, h("span.swatch"), h("span.truncated", shortName(key)));
}
