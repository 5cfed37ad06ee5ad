// The Job page: why one job failed, and its attempts, log, placement, checkpoints, telemetry and manifest. It also shows
// a job that has been deleted. An array has its copies in place of all that only a gang has.

import { causePanel, lastFailedAttempt } from "../failures/cause.js";
import { idlePanel, mountKeep } from "../idle/job.js";
import { isKept, localTime } from "../idle/labels.js";
import { ArrayPanel } from "../jobs/array-panel.js";
import { attemptsTimeline } from "../jobs/attempts.js";
import { mountControls } from "../jobs/controls.js";
import { mountCopies } from "../jobs/copies.js";
import { withOwnCells } from "../jobs/copy-cells.js";
import { blockedPanel, dependenciesPanel } from "../jobs/dependencies.js";
import { FollowedJob } from "../jobs/followed-job.js";
import { goodputPanel } from "../jobs/goodput.js";
import { endOf, runUrl } from "../jobs/history.js";
import { jobSize, jobState } from "../jobs/labels.js";
import { descriptionList, emptyState, jobLink, noDataState, nodeLink, pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { queryParam } from "../lib/filters.js";
import {
  capitalise,
  formatDuration,
  formatList,
  formatNumber,
  formatShortDuration,
  jobName,
  timeSince,
} from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import { mountLogViewer } from "../logs/viewer.js";
import { nodeStates } from "../nodes/labels.js";
import { FleetMap } from "../nodes/map/map.js";
import { isRewound } from "../rewind/clock.js";
import { isFarBack, PlaceInLine } from "../scheduling/far-back.js";
import { pendingDetails, ringDetails, secondsUntil } from "../scheduling/labels.js";
import { mountJobTelemetry } from "../telemetry/job.js";
import { mountCheckpoints } from "../training/checkpoints.js";
import { ringState } from "../training/labels.js";
import { LiveRing } from "../training/live-ring.js";
import { endedStacksPanel, stacksPanel } from "../training/stacks.js";

const CUT_SHORT = ["Cancelled", "Unknown"]; // the history gives these reasons to the last attempt of a deleted job
const key = byId("page").dataset.job;
const refresh = coalesced(draw, 100);
const followed = new FollowedJob(key, queryParam("uid"), refresh);
const jobs = followed.feed;
const place = new PlaceInLine(key, refresh);
const nodes = feed("map").on(refresh);
const runs = feed("runs", key).on(refresh);
const ring = new LiveRing(refresh);
const showCheckpoints = mountCheckpoints(byId("checkpoints"), key, refresh);
const map = new FleetMap(byId("map"));
const showTelemetry = mountJobTelemetry(byId("telemetry"), key);
const showCopies = mountCopies(key);
const showControls = mountControls(key);
const showKeep = mountKeep(key);
const showLog = byId("log") && mountLogViewer(byId("logs"), key);
const ranks = new PagedTable(
  byId("ranks"),
  [
    ["Node", (_, name) => nodeLink(name)],
    [
      "State",
      (_, name) =>
        nodes.rows.has(name) ? h("div.pills", nodeStates(nodes.rows.get(name)).map(pill)) : nodes.known && "gone",
    ],
    ["Domain", (_, name) => nodes.rows.get(name)?.domain],
    ["Workers", (numbers) => formatList(numbers, 16), "prose"],
  ],
  refresh,
);
let drawn = false;
let arrayPanel = null;

function schedulingPanel(job) {
  const { preemption, explanation, message, queue } = job;
  if (preemption) {
    const { victims, noticedAt, graceSeconds } = preemption;
    const notice = noticedAt ? `Given ${timeSince(noticedAt)} ago` : "To be given once this job's pods are accepted";
    const pairs = [
      ["Victims", victims.map(jobLink)],
      ["Notice", `${notice}, with at most ${formatDuration(graceSeconds)} to checkpoint`],
    ];
    return [h("h2", "Preempting other jobs"), descriptionList(pairs)];
  }
  if (!explanation || job.suspended || job.held) return null;
  const waitSeconds = secondsUntil(explanation.startsAt);
  const pairs = pendingDetails({ ...explanation, message, waitSeconds, farBack: isFarBack(job) }, queue);
  // An array's message is below its grid.
  if (job.array) return [h("h2", "The next copy"), descriptionList(pairs.filter(([name]) => name !== "Why"))];
  return [h("h2", "Why it is waiting"), descriptionList(pairs)];
}

function describeTopology({ required, preferred }) {
  return required ? `all workers in one ${required}` : `one ${preferred || "domain"} if it fits, otherwise several`;
}

function drawPlacement(job) {
  const placed = (job.nodes.length || !endOf(job) ? job.nodes : job.attempts.at(-1)?.nodes) ?? [];
  const ring = placed.length > 0 && job.attempts.at(-1)?.ring;
  patch(byId("ring"), ring && descriptionList(ringDetails(ring)));
  const byNode = Map.groupBy(placed.keys(), (rank) => placed[rank]);
  const domains = new Set([...byNode.keys()].map((name) => nodes.rows.get(name)?.domain).filter(Boolean));
  byId("map").hidden = !byNode.size || Boolean(endOf(job));
  const shown = [...nodes.rows].filter(([name, node]) => byNode.has(name) || domains.has(node.domain));
  map.show(shown.map(([name, node]) => [name, withOwnCells(node, job, byNode.get(name)?.length)]));
  const unplaced = job.epoch ? "Its nodes were not recorded." : "It was never placed.";
  ranks.show([...byNode], endOf(job) ? unplaced : "A job gets its nodes only when all its workers fit.");
}

function drawTraining(job, run) {
  byId("small-ring").hidden = !(run?.ring.length > 1);
  patch(byId("ring-state"), run && pill(ringState(run)));
  ring.show(job, run);
  showCheckpoints(job, run);
}

/** The attempt whose cause leads the page. One that was cut short by the job's deletion has none. */
const leadingAttempt = (job) => lastFailedAttempt(job.attempts.filter(({ reason }) => !CUT_SHORT.includes(reason)));

function cause(job) {
  const logLink = (rank, epoch) => `${runUrl(key, job.uid)}&${new URLSearchParams({ rank, epoch })}#logs`;
  return causePanel(leadingAttempt(job), { logLink: showLog && logLink });
}

/** The stacks of the present stall, or else those of the attempt whose cause is shown. */
function stacks(job, live) {
  const run = live && runs.rows.get(key);
  return run?.stall ? stacksPanel(run.stacks) : endedStacksPanel(leadingAttempt(job));
}

function otherRuns({ otherRuns = [] }) {
  const link = ({ uid, state, createdAt }) =>
    h("a", { href: runUrl(key, uid) }, `${state}, from ${timeSince(createdAt)} ago`);
  return otherRuns.length > 0 && otherRuns.map(link);
}

function arrayLink({ namespace, arrayName, arrayUid, arrayIndex }) {
  return h(
    "span",
    `Index ${arrayIndex} of `,
    h("a", { href: runUrl(`${namespace}/${arrayName}`, arrayUid) }, arrayName),
  );
}

function shellHint(job) {
  const { user, operates } = byId("page").dataset;
  const mayEnter = byId("act") && (operates !== undefined || job.submittedBy === user);
  if (!mayEnter || job.phase !== "Running" || endOf(job) || isRewound()) return null;
  return h("code", `gpuctl exec ${key}${job.array ? " --index N" : ""} -- bash`);
}

function drawDetails(job, run) {
  patch(
    byId("details"),
    descriptionList([
      ["Data", provenance()],
      ["Size", jobSize(job)],
      [
        "At once",
        job.array &&
          (job.array.parallelism ? `At most ${formatNumber(job.array.parallelism)}` : "As many as there is room for"),
      ],
      ["GPUs", [job.gpuModel, job.gpuMemory && `at least ${job.gpuMemory} each`].filter(Boolean).join(", ")],
      ["Warning", job.warnings?.join("; ")],
      ["Created for", job.source],
      ["Image", job.image && h("code", job.image)],
      ["Code", job.code && h("code", job.code)],
      ["Shell", shellHint(job)],
      ["If preempted", !job.requeueable && "It ends: bare pods cannot be requeued"],
      ["Queue", `${job.queue}, priority ${job.priority}`],
      ["Kept", !endOf(job) && isKept(job.keptUntil) && `Until ${localTime(job.keptUntil)}, even if its GPUs are idle`],
      ["Time limit", timeLimit(job)],
      ["Placement", describeTopology(job)],
      [
        "Restarts",
        job.array
          ? `${job.maxRestarts} allowed for each copy`
          : job.kind === "GpuJob" && `${job.restarts} of ${job.maxRestarts} used`,
      ],
      ["If it hangs", run?.hangSeconds && `It restarts after ${formatDuration(run.hangSeconds)} with no progress`],
      ["Submitted", `${timeSince(job.createdAt)} ago${job.submittedBy ? ` by ${job.submittedBy}` : ""}`],
      ["Deleted", job.deletedAt && `${timeSince(job.deletedAt)} ago. This page shows its record`],
      ["Of the same name", otherRuns(job)],
    ]),
  );
}

function timeLimit({ timeLimitSeconds, endsBy }) {
  const left = endsBy ? `, of which ${formatShortDuration(secondsUntil(endsBy))} is left` : "";
  return timeLimitSeconds && formatShortDuration(timeLimitSeconds) + left;
}

function absence() {
  if (!(isRewound() ? jobs.known : followed.known)) return noDataState(followed.problem ? followed : jobs);
  const why = isRewound()
    ? "It had not been created yet, or had been deleted or had left the live feed by then."
    : "It has not been created yet, or was deleted too long ago to be in the history.";
  return emptyState(`There is no job ${jobName(key)}`, why);
}

/** Fills a panel, and hides it if there is nothing to show. */
function fill(id, content) {
  byId(id).hidden = !content;
  patch(byId(id), content);
}

function drawGang(job, run) {
  patch(byId("timeline"), attemptsTimeline(job));
  // Readings go by the job's name, so those after a deleted job's end may be another job's.
  if (job.deletedAt) byId("telemetry").hidden = true;
  else showTelemetry(job);
  drawPlacement(job);
  drawTraining(job, run);
  // The log of a job that has ended opens at whoever ended it.
  const blamed = endOf(job) && leadingAttempt(job) === job.attempts.at(-1) ? job.attempts.at(-1) : undefined;
  showLog?.({ uid: job.uid, rank: blamed?.culprit?.worker });
  // The browser looked for the anchor while the log was still hidden.
  if (!drawn && location.hash === "#logs") byId("logs").scrollIntoView();
  drawn = true;
}

function draw() {
  const { row: job, live } = followed;
  patch(byId("empty"), !job && absence());
  byId("found").hidden = !job;
  showCopies(job);
  showControls(job);
  showKeep(job);
  byId("array").hidden = byId("copy-list").hidden = !job?.array;
  if (!job) {
    for (const id of ["lead", "state"]) patch(byId(id));
    return;
  }

  const run = live && runs.rows.get(key);
  const scheduling = schedulingPanel(place.complete(job));
  const blocked = blockedPanel(job);
  const idle = idlePanel(job);
  const message =
    !(job.array || blocked || (idle && job.suspended) || (scheduling && job.explanation)) &&
    h("span.muted", capitalise(job.message));
  patch(byId("state"), pill(jobState(job)), job.arrayName && arrayLink(job), message);
  fill("dependencies", dependenciesPanel(job));
  patch(byId("lead"), idle, blocked, cause(job), stacks(job, live));
  fill("scheduling", scheduling);
  fill("goodput", goodputPanel(job.goodput));
  drawDetails(job, run);
  byId("manifest-panel").hidden = !job.yaml;
  patch(byId("manifest"), job.yaml);
  for (const panel of document.querySelectorAll("[data-gang-only]")) panel.hidden = Boolean(job.array);
  if (!job.array) return drawGang(job, run);
  arrayPanel ??= new ArrayPanel(key, jobs, refresh);
  arrayPanel.show(job);
}

map.setOptions({ highlight: (cell) => cell.owner === key });
setInterval(refresh, 1000);
refresh();
