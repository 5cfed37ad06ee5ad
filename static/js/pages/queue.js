// The Queue page: a lane for each queue, with why its jobs wait and when they may start, beside the fleet map.

import { queueReservations } from "../calendar/notices.js";
import { JOB_COLUMNS, matchingJobs } from "../jobs/columns.js";
import { omittedNote } from "../jobs/omitted.js";
import { holderStyle } from "../lib/colours.js";
import { emptyState, jobUrl, noDataState, pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch, prefersReducedMotion } from "../lib/dom.js";
import { briefFeed, feed } from "../lib/feed.js";
import { onFilterChange, queryParam } from "../lib/filters.js";
import { byName, formatNumber, shortName } from "../lib/format.js";
import { animateMove, boundingBox, MOVE_MS } from "../lib/move-animation.js";
import { PagedTable } from "../lib/table.js";
import { FleetMap } from "../nodes/map/map.js";
import { isFarBack, PlaceInLine } from "../scheduling/far-back.js";
import { headroomTable } from "../scheduling/headroom.js";
import { queuedJobCard, runningJobChip } from "../scheduling/queued-job.js";
import { accessRules, formatHeld, quotaBar, quotaScale, runningRules } from "../scheduling/quota.js";

const WAITING_SHOWN = 6;
const ADMITTED_SHOWN = 24;
const UNPLACED = 1e9; // sorts after every position
const MAX_ANIMATIONS = 6;
// Admission often takes less than a frame. A new job stays in its lane this long, so that its move can be seen.
const LINGER_MS = 700;
const JUST_NOW_MS = 15_000;

const refresh = coalesced(draw, 100);
const jobs = briefFeed("jobs").on(refresh);
const queues = briefFeed("queues").on(refresh);
const nodes = feed("map").on(refresh);
const summary = feed("summary").on(refresh);
const headroom = feed("headroom").on(refresh);
const calendar = feed("calendar").on(refresh);
const map = new FleetMap(byId("map"));
const table = new PagedTable(byId("table"), JOB_COLUMNS, refresh);
const highlightedJob = queryParam("job");
const highlightedPlace = new PlaceInLine(highlightedJob, refresh);
const pendingMoves = new Map(); // job key -> when its move to its nodes begins
const lanesSeen = new Set(); // a lane stays once it has been shown, so that the others keep their places
let highlightedRow = null; // with its place, if it is far back
let lastRows = null; // key -> the row at the last draw

// A preemptor stays in its lane until its victims have gone.
const isPlaced = (job) => Boolean(job?.admitted && !job.finishedAt && !job.preemption && !job.array);
const isSetAside = (job) => job.suspended || job.held;
const element = (key) => byId("lanes").querySelector(`a[data-key="${CSS.escape(key)}"]`);
const styleOf = (key) => holderStyle(key, jobs.rows.get(key).colour);
const attributes = (key) => ({
  key,
  href: jobUrl(key),
  style: styleOf(key),
  class: key === highlightedJob && "highlighted",
});

/** Draws the first few jobs, and always the highlighted job and those that are about to move. */
function firstFew(keys, most, show, href, undrawn = 0) {
  const shown = keys.filter((key, index) => index < most || key === highlightedJob || pendingMoves.has(key));
  const more = keys.length - shown.length + undrawn;
  return [shown.map(show), more > 0 && h("a", { href }, `and ${formatNumber(more)} more`)];
}

/** How many jobs of a queue wait, in line or unable to run, besides these. */
function waitingBesides(queue, keys) {
  if (!queue || !(jobs.omitted || queue.counts.waiting > queue.waiting.length)) return 0;
  const drawn = keys.filter((key) => jobs.rows.get(key).reason && !isSetAside(jobs.rows.get(key)));
  return Math.max(0, queue.counts.waiting + queue.counts.blocked - drawn.length);
}

function lane(name, members, scale) {
  const queue = queues.rows.get(name);
  const positions = new Map(queue?.waiting.map((key, index) => [key, queue.positions?.[index] ?? index + 1]));
  const keys = members.map(([key]) => key).sort(byName);
  const moving = (key) => pendingMoves.has(key) || jobs.rows.get(key).preemption || jobs.rows.get(key).stopping;
  const running = keys.filter((key) => isPlaced(jobs.rows.get(key)) && !pendingMoves.has(key));
  const rank = (key) => (moving(key) ? 0 : (positions.get(key) ?? UNPLACED + Number(isSetAside(jobs.rows.get(key)))));
  const cards = [...new Set(keys).difference(new Set(running))].sort((a, b) => rank(a) - rank(b));
  // An array that holds GPUs is a chip if there is no room for its card.
  const crowdedOut = new Set(cards.slice(WAITING_SHOWN).filter((key) => jobs.rows.get(key).array?.running));
  // The feed has only some of a deep queue, and a card from its tail would seem to come next.
  const isDeep = queue?.counts.waiting > queue?.waiting.length;
  const inTail = (key) => isDeep && isFarBack(jobs.rows.get(key)) && !positions.has(key) && key !== highlightedJob;
  const waiting = cards.filter((key) => !(crowdedOut.has(key) || inTail(key)));
  running.push(...crowdedOut);
  const said = new Set();
  function block(key) {
    const job = key === highlightedJob ? highlightedRow : jobs.rows.get(key);
    const position = positions.get(key) ?? (isFarBack(job) && job.explanation.position);
    return queuedJobCard(job, attributes(key), moving(key) ? 0 : position, said);
  }
  const listUrl = (filters) => `/jobs/?${new URLSearchParams({ queue: name, ...filters })}`;
  const waitingCards = firstFew(waiting, WAITING_SHOWN, block, listUrl(), waitingBesides(queue, waiting));
  const settings =
    queue?.exists &&
    h(
      "span.muted",
      [`weight ${formatNumber(queue.weight)}`, ...accessRules(queue), ...runningRules(queue)].join(" · "),
    );
  const heldSummary = queue && (queue.exists ? h("b.end", formatHeld(queue)) : pill(["No such queue", "bad"]));
  return h(
    "section.panel.lane",
    { key: name },
    h("header", h("h2.truncated", name), settings, heldSummary),
    queue?.exists && quotaBar(queue, scale),
    queueReservations(calendar, name),
    waitingCards.flat().some(Boolean) && h("div.waiting-jobs", { key: "waiting" }, waitingCards),
    running.length > 0 &&
      h(
        "div.chips",
        { key: "chips" },
        firstFew(running, ADMITTED_SHOWN, (key) => runningJobChip(attributes(key)), listUrl({ state: "Running" })),
      ),
  );
}

function lanes() {
  if (summary.rows.get("cluster")?.installed === false) {
    return emptyState(
      "This cluster has no GpuJob resource",
      "Start with ",
      h("code", "--install"),
      " to run jobs here.",
    );
  }
  const active = Map.groupBy(
    [...jobs.rows].filter(([, job]) => !job.finishedAt),
    ([, job]) => job.queue,
  );
  for (const name of active.keys()) lanesSeen.add(name);
  for (const [name, queue] of queues.rows) {
    if (queue.version || queue.defaultFor?.length || queue.counts.waiting || queue.counts.blocked) lanesSeen.add(name);
  }
  for (const name of lanesSeen) if (!active.has(name) && !queues.rows.has(name)) lanesSeen.delete(name);
  if (!lanesSeen.size) {
    const command = h("code", "gpuctl submit train --image IMAGE --workers 5");
    return emptyState("No jobs are waiting or running", "Use Submit a job above, or ", command);
  }
  const scale = quotaScale([...queues.rows.values()]);
  return [...lanesSeen].sort(byName).map((name) => lane(name, active.get(name) ?? [], scale));
}

/**
 * Schedules a move for each job that was admitted since the last draw. Returns the jobs that were requeued, as [key,
 * former nodes].
 */
function detectMoves(now) {
  const requeued = [];
  for (const [key, job] of jobs.rows) {
    const before = lastRows?.get(key);
    // The submit form redirects here, and its job has usually been admitted before this page has loaded.
    const isNew =
      lastRows || (key === highlightedJob && Date.now() - Date.parse(job.attempts.at(-1)?.admittedAt) < JUST_NOW_MS);
    if (
      isPlaced(job) &&
      isNew &&
      !(isPlaced(before) && before.epoch === job.epoch) &&
      pendingMoves.size < MAX_ANIMATIONS
    ) {
      const start = before && !isPlaced(before) ? now : now + LINGER_MS;
      pendingMoves.set(key, start);
      map.hideUntil(key, start + MOVE_MS);
      setTimeout(refresh, start - now);
    } else if (isPlaced(before) && !job.admitted && !job.finishedAt) requeued.push([key, before.nodes]);
  }
  return requeued.slice(0, MAX_ANIMATIONS);
}

function animateJob(key, nodeNames, toNodes) {
  const block = element(key)?.getBoundingClientRect();
  const fleet = boundingBox([...new Set(nodeNames)].map((name) => map.boxOf(name)));
  if (!block || !fleet) return;
  // Only the top of the card moves, because the whole card would hide the lane.
  const head = new DOMRect(block.left, block.top, Math.min(block.width, 190), Math.min(block.height, 36));
  animateMove(shortName(key), styleOf(key), ...(toNodes ? [head, fleet] : [fleet, head]));
}

function draw() {
  const now = performance.now();
  const ready = jobs.known && nodes.known;
  if (!ready) return patch(byId("lanes"), noDataState(jobs.known ? nodes : jobs));
  const requeued = prefersReducedMotion() ? [] : detectMoves(now);
  lastRows = new Map(jobs.rows);
  highlightedRow = highlightedPlace.complete(jobs.rows.get(highlightedJob));
  map.show(nodes.rows);
  for (const [key, start] of pendingMoves) {
    if (start > now) continue;
    pendingMoves.delete(key);
    if (isPlaced(jobs.rows.get(key))) animateJob(key, jobs.rows.get(key).nodes, true);
  }
  patch(byId("lanes"), lanes());
  patch(byId("headroom"), headroom.known ? headroomTable(headroom.rows) : noDataState(headroom));
  for (const [key, from] of requeued) animateJob(key, from, false);

  const totals = Object.entries(summary.rows.get("jobs") ?? {}).filter(([, jobCount]) => jobCount);
  const counted = totals.map(([state, jobCount]) => `${formatNumber(jobCount)}\u00a0${state}`).join(" · ");
  patch(byId("totals"), counted && [counted, " ", h("span.provenance", provenance())]);
  table.show(matchingJobs(jobs.rows), jobs.rows.size ? "No job matches the search." : "No jobs to list.");
  byId("omitted").hidden = !jobs.omitted;
  patch(byId("omitted"), omittedNote(jobs));
}

map.highlightOnHover(byId("lanes"), ".chip");
onFilterChange(refresh);
setInterval(refresh, 1000);
refresh();
