// Labels for a job's state and size.
import { formatNumber, pluralise, shortName, UNITS } from "../lib/format.js";

/** Each state as [label, tone]. The keys are for decisions, so that a label can change freely. */
const STATES = {
  preempting: ["Preempting", "info"],
  preempted: ["Preempted", "bad"],
  stalled: ["Stalled", "bad"],
  starting: ["Starting", "info"],
  waiting: ["Waiting", "warn"],
  held: ["Held", "plain"],
  blocked: ["Held, cannot start", "bad"],
  suspending: ["Suspending", "info"],
  suspended: ["Suspended", "plain"],
  missing: ["Missing", "bad"], // of a job that another runs after
  running: ["Running", "good"],
  succeeded: ["Succeeded", "plain"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "plain"],
  unknown: ["Outcome unknown", "warn"],
};

const BROKEN_DEPENDENCY = ["DependencyFailed", "DependencyMissing", "DependencyCycle"];

/** The job's phase, refined by what is happening to it, as a key of STATES. */
export function jobStateKey(job) {
  if (job.endedAt) return job.state.toLowerCase(); // a row of the history, whose phase is only the last that it had
  if (job.finishedAt) return job.phase.toLowerCase();
  if (job.suspended) return job.admitted || job.stopping || job.array?.running ? "suspending" : "suspended";
  if (job.held) return BROKEN_DEPENDENCY.includes(job.reason) ? "blocked" : "held";
  if (job.preemption) return "preempting";
  if (job.stopping && job.attempts.at(-1)?.reason === "Preempted") return "preempted";
  if (job.stalledSince) return "stalled";
  if (job.phase === "Pending") return job.admitted ? "starting" : "waiting";
  return job.phase.toLowerCase();
}

export const jobState = (job) => STATES[jobStateKey(job)] ?? [job.phase];

/** The label of a `state` in the history. */
export const stateLabel = (state) => STATES[state.toLowerCase()];

/** What the job asks for, such as "4 × 8 cards", or "200 copies of 1 card". */
export function jobSize(job) {
  const count = job.array?.count;
  return count ? `${formatNumber(count)} ${count === 1 ? "copy" : "copies"} of ${gangSize(job)}` : gangSize(job);
}

function gangSize(job) {
  if (job.totalGpus !== job.workers * job.gpus)
    return `${pluralise(job.workers, "pod")}, ${pluralise(job.totalGpus, "GPU")}`;
  const other = Object.entries(job.otherGpus).map(([name, units]) => `${units} ${shortName(name)}`);
  const noun = { exclusive: UNITS.card, share: UNITS.share, slice: UNITS.slice }[job.sharing] ?? "GPU";
  const each = [job.gpus || !other.length ? pluralise(job.gpus, noun) : "", ...other].filter(Boolean).join(" + ");
  return job.workers > 1 ? `${formatNumber(job.workers)} × ${each}` : each;
}
