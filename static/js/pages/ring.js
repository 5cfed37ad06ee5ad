// The Ring page: one job's all-reduce ring, with its step time, stragglers and stalls.

import { jobState } from "../jobs/labels.js";
import { jobFeeds, liveRowOf } from "../jobs/live-row.js";
import { emptyState, noDataState, nodeLink, pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { capitalise, formatList, formatNumber, jobName, pluralise } from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import { formatExactBytes, formatExactRate, formatRate, formatSeconds } from "../lib/units.js";
import { isRewound } from "../rewind/clock.js";
import { provenanceTag, ringState } from "../training/labels.js";
import { ringLegend } from "../training/legend.js";
import { LiveRing } from "../training/live-ring.js";
import { lastAttemptPanel, linkPanel, stallPanel, stepPanel, stragglerPanel, titledPanel } from "../training/panels.js";
import { endedStacksPanel, stacksPanel } from "../training/stacks.js";

const TONES = { working: "good", waiting: "info", checkpointing: "info", silent: "warn" };
const key = byId("page").dataset.job;
const refresh = coalesced(draw, 100);
const [jobs] = jobFeeds(key, refresh);
const runs = feed("runs", key).on(refresh);
const ring = new LiveRing(refresh);
const ifKnown = (value, show) => (value == null ? "–" : show(value));
const workers = new PagedTable(
  byId("table"),
  [
    ["Worker", (_, index) => `${index}`],
    ["Node", ({ node }) => nodeLink(node)],
    ["Domain", ({ domain }) => domain],
    ["Ranks", ({ ranks }) => ifKnown(ranks, formatList)],
    [
      "State",
      ({ guilty: culpritIndex, state }) =>
        pill(culpritIndex ? ["Culprit", "bad"] : [capitalise(state), TONES[state] ?? "plain"]),
    ],
    ["Waits for", ({ waitingFor }) => ifKnown(waitingFor, String), "numeric"],
    ["Step", ({ step }) => ifKnown(step, formatNumber), "numeric"],
    ["Exchanges", ({ exchanges }) => ifKnown(exchanges, formatNumber), "numeric"],
    ["Computes", ({ computeSeconds }) => ifKnown(computeSeconds, formatSeconds), "numeric"],
    ["Waits", ({ waitSeconds }) => ifKnown(waitSeconds, formatSeconds), "numeric"],
    [
      "Link to the next",
      ({ link }) =>
        ifKnown(link, () => [`${link.name}, ${formatRate(link.bytesPerSecond)} `, provenanceTag(link.basis)]),
    ],
    ["As reported", ({ link }) => ifKnown(link?.reported, formatRate), "numeric"],
  ],
  refresh,
);

function emptyMessage(job, run) {
  if (!job)
    return jobs.known
      ? emptyState(`There is no job ${jobName(key)}`, "It was deleted, or has not been created yet.")
      : noDataState(jobs);
  if (!run && isRewound() && runs.known) {
    return emptyState(
      "This ring was not recorded then",
      "A ring is recorded only while it is open in a browser, or stalled.",
    );
  }
  if (!run) return noDataState(runs);
  if (job.workers < 2) return emptyState("A job of one worker has no ring", "An all-reduce needs two or more workers.");
  if (run.ring.length > 1) return null;
  if (job.finishedAt) return emptyState("This job has ended", "A ring is drawn while its gang runs.");
  return emptyState("This gang holds no nodes", "Its ring appears here once it is placed.");
}

function legendMarks({ stall, ring: members, links }) {
  if (stall) return ["wait", "culprit"];
  const shared = new Set(members.map((each) => each.node)).size < members.length;
  const uneven = links.some((each) => each.bytesPerSecond !== links[0].bytesPerSecond);
  return ["adding", "sum", shared && "inner", uneven && "slowest"].filter(Boolean);
}

/** The stacks of the stall, or else those with which the last attempt ended. */
function stacks(job, run) {
  return run?.stall ? stacksPanel(run.stacks) : endedStacksPanel(job.attempts.findLast((each) => each.endedAt));
}

function draw() {
  const job = liveRowOf(key);
  const run = runs.rows.get(key);
  const absent = emptyMessage(job, run);
  patch(byId("empty"), absent);
  byId("stage").hidden = byId("workers").hidden = Boolean(absent);
  ring.show(job, run);
  byId("explore").hidden = Boolean(absent) || !run.modelled;
  patch(byId("findings"), !absent && stallPanel(run, job), job && lastAttemptPanel(job), job && stacks(job, run));
  patch(
    byId("state"),
    job && pill(absent || job.phase !== "Running" ? jobState(job) : ringState(run)),
    !absent && h("span.muted", `${pluralise(run.workers, "worker")} on ${run.where} · epoch ${run.epoch}`),
  );
  patch(
    byId("figures"),
    !absent && [
      stepPanel(run, job),
      stragglerPanel(run),
      linkPanel(run),
      titledPanel("legend", "Legend", ringLegend(legendMarks(run))),
    ],
  );
  if (absent) return;

  const { culprit } = run.stall ?? {};
  const culpritIndex = culprit && !culprit.fromNode ? culprit.worker : null;
  patch(byId("provenance"), provenance());
  workers.show(
    run.ring.map((each, index) => [index, { ...each, link: run.links[index], guilty: index === culpritIndex }]),
  );
  if (!run.modelled) return;
  const { gradientBytes, bytesPerSecond } = run.modelled;
  const question = {
    workers: run.workers,
    gradient: formatExactBytes(gradientBytes),
    link: formatExactRate(bytesPerSecond),
  };
  byId("explore").href = `/rings/?${new URLSearchParams(question)}#explorer`;
}

feed("summary").on(refresh);
setInterval(refresh, 1000);
refresh();
