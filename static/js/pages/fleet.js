// The Fleet page: the map of all GPUs, their holders, and the table of nodes.

import { mountAlerts } from "../health/alerts.js";
import { mountIdleActions } from "../idle/list.js";
import { holderStyle } from "../lib/colours.js";
import { emptyState, jobUrl, meter, noDataState, pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { onFilterChange, queryParam, searchMatcher } from "../lib/filters.js";
import { capitalise, formatAmounts, formatList, formatNumber, jobName, pluralise, UNITS } from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import {
  formatInUse,
  matchingNodes,
  NODE_DETAIL_COLUMNS,
  NODE_NAME_COLUMN,
  NODE_STATE_COLUMN,
} from "../nodes/columns.js";
import { nodeStateKey, nodeStates, unplannedCounts } from "../nodes/labels.js";
import { allocatedUnits, HolderTotals, ownersOf, wholeGpus } from "../nodes/map/allocations.js";
import { FleetMap } from "../nodes/map/map.js";
import { IDLE_COLUMNS, idleNotes, utilisationHistogram, utilisationTile, whenNoneIdle } from "../telemetry/fleet.js";
import { utilisationOf } from "../telemetry/labels.js";
import { utilisationLegend } from "../telemetry/scale.js";

const HOLDERS_SHOWN = 12;
const LEAST_GLIDE = 0.01; // of a bar's length
const refresh = coalesced(draw, 200);
const nodes = feed("map")
  .on(coalesced(() => map.showCells(nodes.rows), 100))
  .on(refresh);
const summary = feed("summary").on(refresh);
const status = feed("telemetry", "status").on(refresh);
const idle = feed("telemetry", "idle").on(refresh);
const idleActions = mountIdleActions(byId("idle-table"), (key) => idle.rows.get("idle")?.jobs?.[key]);
const idleTable = new PagedTable(byId("idle-table"), [...IDLE_COLUMNS, ...idleActions], refresh);
const map = new FleetMap(byId("map"));
const COLUMNS = [
  NODE_NAME_COLUMN,
  NODE_STATE_COLUMN,
  ...NODE_DETAIL_COLUMNS,
  [
    "Held",
    (node) =>
      node.gpus.map((each) => formatInUse(allocatedUnits(each), each.total, each.unit, each.profile)).join(", ") ||
      "no GPUs",
  ],
];
const HOLDERS_COLUMN = ["Holders", (node) => formatList(ownersOf(node).map(jobName), 4), "prose"];
const UTILISATION_COLUMN = ["Utilisation", (node, name) => node.gpus.length > 0 && utilisationOf(readingsOf(name))];
const SIDEBAR_TITLES = { health: "Nodes by state", utilisation: "GPUs by utilisation" };
const refreshTable = coalesced(drawTable, 200);
const refreshTableSlowly = coalesced(drawTable, 1000); // a screen reader can read it while it is out of view
const table = new PagedTable(byId("table"), [], refreshTable);
const ownerTotals = new HolderTotals((owner) => owner, HOLDERS_SHOWN);
const queueTotals = new HolderTotals((_, queue) => queue, HOLDERS_SHOWN);
const heldShares = new Map(); // unit -> the share that its tile last showed as held
const colourBy = () =>
  ["queue", "health", "utilisation"].includes(queryParam("colour")) ? queryParam("colour") : "job";
const readingsOf = (name) => readings?.rows.get(`node/${name}`);
let matching = []; // the nodes that the search finds, as [name, row]
let tableInView = true;
let hidden = new Set(); // the nodes that the search leaves out
let readings = null; // the whole telemetry feed, opened only when the map is first coloured by utilisation

function tile(key, title, value, rest, bar, note) {
  const heading = h("h2", title, h("span.provenance", provenance()));
  const line = h("p.muted", h("b", typeof value === "string" ? value : formatNumber(value)), ` ${rest}`);
  return h(
    "section.panel.tile",
    { key },
    heading,
    line,
    bar,
    h("small.muted", Array.isArray(note) ? note.filter(Boolean).join(" · ") : note),
  );
}

function gpuTile(unit, { total, held, free }) {
  const out = held === null ? 0 : total - held - free;
  const title = unit === "unknown" ? "GPUs, sharing unknown" : `${capitalise(UNITS[unit])}s`;
  const note = [`${formatNumber(free)} free`, out > 0 && `${formatNumber(out)} out of use`];
  const bar = meter(total, [held], [out, "out"]);
  // A busy fleet's bar would always be gliding by a pixel or two, and the page would be laid out in every frame.
  bar.classList.toggle("still", Math.abs(held / total - heldShares.get(unit)) < LEAST_GLIDE);
  heldShares.set(unit, held / total);
  return tile(unit, title, held, `of ${formatNumber(total)} held`, bar, note);
}

function tiles() {
  const [gpus, fleet, jobs] = ["gpus", "nodes", "jobs"].map((key) => summary.rows.get(key));
  if (!gpus || !fleet || !jobs) return [];
  const unplanned = unplannedCounts(summary);
  const counts = { ...unplanned, "in maintenance": fleet.total - unplanned.total };
  const problemStates = ["Suspect", "Dead", "Unknown", "cordoned", "in maintenance"].filter((state) => counts[state]);
  const active = jobs.running + jobs.starting + jobs.waiting;
  const cluster = summary.rows.get("cluster");
  const telemetry = status.rows.get("status");
  return [
    Object.keys(UNITS).map((unit) => gpus[unit] && gpuTile(unit, gpus[unit])),
    telemetry?.cardsRead > 0 && tile("busy", "Utilisation", ...utilisationTile(idle.rows.get("idle"), telemetry)),
    tile(
      "nodes",
      "Nodes",
      fleet.Up,
      `of ${formatNumber(fleet.total)} Up`,
      meter(fleet.total, [fleet.Up, "good"], [counts.Suspect, "warn"], [counts.Dead, "bad"]),
      problemStates.length
        ? problemStates.map((state) => `${formatNumber(counts[state])} ${state}`)
        : ["none suspect, dead or cordoned"],
    ),
    cluster?.installed &&
      !cluster.problems.gpujobs &&
      tile("jobs", "Jobs", jobs.running, "running", meter(active, [jobs.running, "good"], [jobs.waiting, "warn"]), [
        `${formatNumber(jobs.waiting)} waiting`,
        jobs.starting && `${formatNumber(jobs.starting)} starting`,
        jobs.failed && `${formatNumber(jobs.failed)} failed`,
      ]),
  ];
}

function holderList() {
  const byQueue = colourBy() === "queue";
  const totals = byQueue ? queueTotals : ownerTotals;
  totals.update(matching);
  if (!totals.size) return h("p.muted", nodes.known && "Nobody holds a GPU. Jobs and pods appear here as they start.");
  const row = (holder) => {
    const { name } = holder;
    const ofQueue = () => (name ? map.queues.style(name) : { "--owner": "var(--muted)" });
    const style = byQueue ? ofQueue() : holderStyle(name, holder.colour);
    const href = holder.queue && (byQueue ? `/queue/?q=${encodeURIComponent(name)}` : jobUrl(name));
    return h(
      "a.holder",
      { key: name, style, href: href || null, tabindex: 0, title: jobName(name) },
      h("span.swatch"),
      h("span.truncated", jobName(name) || "Other pods"),
      h("span.muted", formatAmounts(holder.units)),
      meter(wholeGpus(totals.largest[0]), [wholeGpus(holder)]),
    );
  };
  const rest = totals.size - HOLDERS_SHOWN;
  return [totals.largest.map(row), rest > 0 && h("small.muted", `and ${formatNumber(rest)} more`)];
}

function stateList(rows) {
  const groups = Map.groupBy(rows, nodeStateKey);
  return [...groups]
    .sort()
    .map(([state, members]) =>
      h(
        "div.holder",
        { key: state },
        pill(nodeStates(members[0])[0]),
        h("span"),
        h("span.muted", pluralise(members.length, "node")),
      ),
    );
}

function legend() {
  if (colourBy() === "utilisation") return utilisationLegend();
  const units = summary.rows.get("gpus") ?? {};
  const marks = [
    ["held", "held"],
    ["free", "free"],
    ["out", "out of use"],
  ];
  for (const unit of ["share", "slice"]) if (units[unit]) marks.push([unit, UNITS[unit]]);
  for (const mark of ["reserved", "closing"])
    if (nodes.rows.values().some((node) => node[mark])) marks.push([mark, mark]);
  return marks.map(([mark, meaning]) => h("span", h("i", { class: mark }), meaning));
}

function emptyMessage(rows) {
  if (!nodes.known) return noDataState(nodes);
  if (!rows.length) {
    const example = h("code", "gpucloud up --fleet demo");
    return emptyState(
      "This cluster has no nodes",
      "They appear here as they join. For a simulated fleet, run ",
      example,
    );
  }
  if (rows.some((node) => node.gpus.length)) return null;
  return emptyState(
    "No node advertises a GPU",
    "Install NVIDIA's device plugin or GPU Operator, and the cards appear here.",
  );
}

function sidebar() {
  if (colourBy() === "utilisation") {
    return utilisationHistogram(matching.filter(([, node]) => node.gpus.length).map(([name]) => readingsOf(name)));
  }
  return colourBy() === "health" ? stateList(matching.map(([, node]) => node)) : holderList();
}

function drawIdle() {
  const row = idle.rows.get("idle");
  const overall = status.rows.get("status");
  const matches = searchMatcher();
  const texts = ({ pod, job, node, model, submittedBy }) => [pod, job, node, model, submittedBy];
  const found = (row?.holders ?? []).filter((each) => matches(() => texts(each)));
  byId("idle").hidden = ![...nodes.rows.values()].some((node) => node.gpus.length);
  patch(byId("idle-provenance"), provenance());
  patch(
    byId("idle-total"),
    row?.pods > 0 && pill([`${formatAmounts(row.units)}, held by ${pluralise(row.pods, "pod")}`, "warn"]),
  );
  patch(byId("idle-notes"), idleNotes(row, overall));
  idleTable.show(
    found.map((each) => [each.pod, each]),
    row?.pods ? "No idle holder matches the search." : whenNoneIdle(overall),
  );
}

function recolour() {
  if (colourBy() === "utilisation" && !readings) {
    readings = feed("telemetry")
      .on(refresh)
      .on(coalesced(() => colourBy() === "utilisation" && recolour(), 200));
  }
  map.setOptions({ colourBy: colourBy(), readings: readingsOf });
  map.pointer.refresh();
}

function draw() {
  matching = matchingNodes(nodes.rows, (node) =>
    node.gpus.map(({ held }) => held.map(([owner, queue]) => [jobName(owner), queue])),
  );
  const rows = [...nodes.rows.values()];
  const before = hidden;
  hidden = matching.length < rows.length ? new Set(nodes.rows.keys()).difference(new Map(matching)) : new Set();
  if (before.symmetricDifference(hidden).size) map.setOptions({ matches: (name) => !hidden.has(name) });
  map.show(nodes.rows);
  patch(byId("tiles"), tiles());
  patch(byId("empty"), emptyMessage(rows));
  patch(byId("holders-title"), SIDEBAR_TITLES[colourBy()] ?? "GPU holders");
  patch(byId("holders"), sidebar());
  patch(byId("legend"), legend());
  drawIdle();
  (tableInView ? refreshTable : refreshTableSlowly)();
}

function drawTable() {
  table.columns = [...COLUMNS, ...(colourBy() === "utilisation" ? [UTILISATION_COLUMN] : []), HOLDERS_COLUMN];
  table.show(matching, nodes.rows.size ? "No node matches the search." : "No nodes to list.");
}

mountAlerts(byId("attention"));
map.highlightOnHover(byId("holders"), "a.holder");
new IntersectionObserver((changes) => {
  tableInView = changes.at(-1).isIntersecting;
  if (tableInView) refresh();
}).observe(byId("table").parentElement);
setInterval(() => idle.rows.get("idle")?.pods && drawIdle(), 1000); // for its countdowns
onFilterChange(() => {
  recolour();
  refresh();
});
recolour();
refresh();
