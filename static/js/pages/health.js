// The Health page. Its first view has the repair board, the grid of faults, and the timeline of one repair. The views of
// checks and of the watch list draw themselves.

import { ChecksView } from "../health/checks-view.js";
import { showInjectButton, showPause } from "../health/controls.js";
import { blamedList, faultGrid } from "../health/fault-grid.js";
import { rowsOf } from "../health/labels.js";
import { limitTiles } from "../health/limits.js";
import { RepairBoard } from "../health/repair-board.js";
import { repairTimeline } from "../health/repair-timeline.js";
import { WatchList } from "../health/watch-list.js";
import { callApi, confirmAction } from "../lib/api.js";
import { emptyState, noDataState, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch, prefersReducedMotion } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { onFilterChange, queryParam } from "../lib/filters.js";
import { capitalise, formatNumber, formatShortDuration, pluralise } from "../lib/format.js";
import { isRewound } from "../rewind/clock.js";

const FETCH_MS = 5000;
const refresh = coalesced(draw, 100);
const health = feed("health").on(refresh);
const summary = feed("summary").on(refresh);
const board = new RepairBoard(byId("board"), refresh);
const checks = new ChecksView(refresh);
const watchList = new WatchList(health, refresh);
let fetched = {}; // a repair that is not in the feed, fetched from the API
let newestName = ""; // the repair that is shown while the URL names none
let scrollPending = Boolean(queryParam("repair")); // whether its timeline has yet to be scrolled into view

function totals({ phases, underWay: open, inMaintenance }, jobs, links) {
  const parts = [
    open ? `${formatNumber(open)} in repair` : !phases.Quarantined && "No machine is in repair",
    phases.Quarantined && `${formatNumber(phases.Quarantined)} quarantined`,
    phases.Healthy && `${formatNumber(phases.Healthy)} returned`,
    jobs.length && `${pluralise(jobs.length, "job")} blamed`,
    links.length && `${pluralise(links.length, "link")} blamed`,
  ];
  const planned = inMaintenance > 0 && [
    " · ",
    h("a", { href: "/calendar/" }, `${formatNumber(inMaintenance)} in maintenance`),
  ];
  return [parts.filter(Boolean).join(" · "), planned, " ", h("span.provenance", provenance())];
}

function fetchRepair(name) {
  const upToDate = fetched.repair?.finished || performance.now() - fetched.at < FETCH_MS;
  if (fetched.name === name && upToDate) return fetched.repair;
  const request = { ...(fetched.name === name && fetched), name, at: performance.now() };
  fetched = request;
  callApi(`repairs/${encodeURIComponent(name)}`)
    .then(
      (repair) => Object.assign(request, { repair, problem: "" }),
      (error) => Object.assign(request, { problem: error.message }),
    )
    .then(refresh);
  return request.repair;
}

/** The repair that the URL names, or else the newest. The newest is not replaced while its panel has hover or focus. */
function selectedRepair(repairs) {
  const name = queryParam("repair");
  if (name) return health.rows.get(`repair/${name}`) ?? (isRewound() ? null : fetchRepair(name));
  if (!health.rows.has(`repair/${newestName}`) || !byId("repair-timeline").matches(":hover, :focus-within")) {
    newestName = repairs.toSorted((a, b) => b.createdAt.localeCompare(a.createdAt))[0]?.name;
  }
  return health.rows.get(`repair/${newestName}`);
}

function timelinePanel(repair) {
  if (!repair) {
    if (queryParam("repair") && isRewound()) return h("p.muted", "This repair was not recorded at this time.");
    if (queryParam("repair")) return h("p.muted", fetched.problem ? `${capitalise(fetched.problem)}.` : "Loading…");
    const how = byId("inject")?.hidden === false && " Inject a fault to see one.";
    return emptyState(
      "No repair yet",
      "Each repair's timeline appears here, from the kernel message to the outcome.",
      how,
    );
  }
  const button = (verb) =>
    h(
      "button.btn",
      { type: "button", "data-verb": verb, "data-name": repair.name, "data-node": repair.node },
      verb === "cancel" ? "Cancel repair" : capitalise(verb),
    );
  return repairTimeline(repair, byId("pause") ? repair.orders.map(button) : []);
}

function emptyMessage(status) {
  if (!status) return noDataState(health);
  const advice = ["Add ", h("code", "--install"), " to ", h("code", "gpucloud up"), " to record faults and repairs."];
  return !status.installed && emptyState("This cluster has no NodeRepair and FaultLog resources", advice);
}

/** The view that the address names. The switch is set to match, since the Back button changes only the address. */
function currentView() {
  const choices = [...document.querySelectorAll("[name=view]")];
  const choice = choices.find(({ value }) => value === queryParam("view")) ?? choices[0];
  choice.checked = true;
  return choice.value;
}

function draw() {
  const status = health.rows.get("status");
  const view = currentView();
  patch(byId("empty"), view === "repairs" && emptyMessage(status));
  byId("found").hidden = !status?.installed || view !== "repairs";
  checks.show(view === "checks");
  watchList.show(view === "watch");
  showPause(status);
  if (!status?.installed) return patch(byId("totals"));
  showInjectButton(summary.rows.get("cluster")?.simulatedNodes > 0);
  const [repairs, firing, jobs, links, machines] = ["repair", "alert", "job", "link", "faults"].map((kind) =>
    rowsOf(health.rows, kind),
  );
  const repair = selectedRepair(repairs);
  const condemned = new Set(machines.filter((each) => each.condemned).map(({ node }) => node));
  patch(byId("totals"), totals(status, jobs, links));
  if (view !== "repairs") return;
  patch(byId("limits"), limitTiles(status, firing));
  board.show(repairs, status.phases, repair?.name);
  patch(byId("window"), `Faults of the last ${formatShortDuration(status.windowSeconds)}`);
  patch(byId("grid"), faultGrid(machines, status.faulty, new Set(jobs.map(({ suspect }) => suspect)), condemned));
  patch(byId("blamed"), blamedList(jobs, links));
  patch(byId("repair-timeline"), timelinePanel(repair));
  if (repair && scrollPending) {
    scrollPending = false;
    byId("repair-timeline").focus({ preventScroll: true });
    byId("repair-timeline").scrollIntoView({ block: "nearest", behavior: prefersReducedMotion() ? "auto" : "smooth" });
  }
}

byId("found").addEventListener("click", (event) => {
  const link = event.target.closest("a.repair, a.slot");
  if (link && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState(null, "", link.href);
    scrollPending = true;
    draw();
  }
  const { verb, name, node } = event.target.closest("[data-verb]")?.dataset ?? {};
  if (verb) {
    const title = verb === "release" ? `Release ${node}` : `${capitalise(verb)} the repair of ${node}`;
    confirmAction({ title, action: `${verb}-repair`, target: name, path: `repairs/${name}/${verb}` });
  }
});
onFilterChange(refresh);
addEventListener("popstate", refresh);
setInterval(refresh, 1000);
refresh();
