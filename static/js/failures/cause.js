// Why an attempt ended: the kind of cause, the first failure, the evidence, and the lines of the log that show it.
// A page that uses this links css/cause.css.

import { nodeLink, pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";

// By kind: its label, its tone, and the title that controllers/failures/wording.py also gives it.
const KINDS = {
  Code: ["Code", "bad", "The job's code failed"],
  HostMemory: ["Host memory", "bad", "Out of host memory"],
  GpuMemory: ["GPU memory", "bad", "Out of GPU memory"],
  Image: ["Image", "bad", "The image could not run the job"],
  Configuration: ["Configuration", "bad", "The job's configuration stopped it"],
  Hardware: ["Hardware", "warn", "A machine failed or needed repair"],
  Preemption: ["Preemption", "warn", "Its place was taken away"],
  Maintenance: ["Maintenance", "info", "Planned maintenance stopped it"],
  Unknown: ["Unknown", "warn", "The cause is unknown"],
};
const SOURCES = { Log: "Log", Pod: "Pod", Peers: "Other workers", Node: "Machine" };

const kindOf = (cause) => KINDS[cause?.kind] ?? KINDS.Unknown;

/** The kind of an attempt's cause as a pill, or null if it has none. */
export function causePill({ cause }) {
  return cause ? pill(kindOf(cause).slice(0, 2)) : null;
}

/** The latest of these attempts that has ended, unless it succeeded or was suspended. */
export function lastFailedAttempt(attempts) {
  const last = attempts.findLast((each) => each.endedAt);
  return last && !["Succeeded", "Suspended"].includes(last.reason) ? last : null;
}

function culpritLine({ culprit, reason, epoch }, logLink) {
  if (!culprit) return null;
  const { worker, rank, node, fromNode } = culprit;
  if (fromNode) return h("p.cause-culprit", "Stopped by the link from ", nodeLink(fromNode), " to ", nodeLink(node));
  const who = rank == null || rank === worker ? `worker ${worker}` : `rank ${rank} of worker ${worker}`;
  return h(
    "p.cause-culprit",
    h("span", reason === "Hung" ? "Stopped by " : "First failure: ", h("strong", who), " on ", nodeLink(node)),
    logLink && h("a", { href: logLink(worker, epoch) }, "Read its log"),
  );
}

/**
 * The panel for an attempt that has ended, or null for one that runs or has succeeded. `logLink(worker, epoch)` gives
 * the address of a worker's log; leave it out for a reader who may not see logs.
 */
export function causePanel(attempt, { logLink } = {}) {
  if (!attempt?.endedAt || attempt.reason === "Succeeded") return null;
  const { cause, epoch, message, summary } = attempt;
  const [, tone, usualTitle] = kindOf(cause);
  // Who stopped a gang, and where, can be known although why is not.
  const title = attempt.reason === "Hung" && kindOf(cause) === KINDS.Unknown ? "It hung" : usualTitle;
  const evidence = (cause?.evidence ?? []).map(({ source, text }) => [
    h("dt", SOURCES[source] ?? source),
    h("dd", `${capitalise(text)}.`),
  ]);
  return h(
    `section.panel.cause.${tone}`,
    { key: "cause", id: "cause" },
    h("div.toolbar", h("h2", cause ? title : "Why it ended"), h("span.muted.end", `Epoch ${epoch}`)),
    h("p.cause-message", capitalise(cause?.excerpt ? summary || message : message)),
    culpritLine(attempt, logLink),
    cause?.excerpt && h("pre.cause-excerpt", { tabindex: 0, "aria-label": "The error in the log" }, cause.excerpt),
    evidence.length > 0 && h("dl.cause-evidence", { "aria-label": "Evidence" }, evidence.flat()),
  );
}
