// The Calendar page: maintenance and reservations over the running jobs' ends, one plan in detail, and their tables.

import { Axis } from "../calendar/axis.js";
import { PLAN_COLUMNS, planEntries } from "../calendar/columns.js";
import { bindPlanButtons } from "../calendar/controls.js";
import { planDetails } from "../calendar/details.js";
import { allPlans, comingPlans } from "../calendar/plans.js";
import { timeline } from "../calendar/timeline.js";
import { formatMoment, formatOffset, ZONE } from "../calendar/times.js";
import { callApi } from "../lib/api.js";
import { emptyState, jobLink, noDataState, toast } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed, rowsUnder } from "../lib/feed.js";
import { queryParam } from "../lib/filters.js";
import { capitalise, formatNumber } from "../lib/format.js";
import { PagedTable, table } from "../lib/table.js";
import { isRewound, pageTime } from "../rewind/clock.js";

const FETCH_MS = 5000;
const JOB_COLUMNS = [
  ["Job", (_, key) => jobLink(key)],
  ["Queue", (job) => job.queue],
  ["GPUs", (job) => formatNumber(job.gpus), "numeric"],
  ["Since", (job) => formatMoment(job.since)],
  ["Ends by", (job) => (job.endsBy ? formatMoment(job.endsBy) : "No time limit")],
];
const refresh = coalesced(draw, 250);
const calendar = feed("calendar").on(refresh);
const ends = feed("ends").on(refresh);
const planTable = new PagedTable(byId("table"), PLAN_COLUMNS, refresh);
const mayAct = Boolean(byId("create"));
let foremostKey = ""; // the plan that is shown while the URL names none
let everyNode = null; // {key, nodes, at} of the plan whose nodes are all to be shown, of which the feed has only some

function setParams(changes) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url.href.replaceAll("%2F", "/").replaceAll("%3A", ":"));
  draw();
}

const currentAxis = () => Axis.requested(pageTime());
const turnPage = (steps) => setParams({ from: currentAxis().shifted(steps).from });

/** Shows a range that has this time in it. One that would follow the present needs no `from`. */
function showTime(time, range = currentAxis().range) {
  setParams({ range, from: Axis.around(range, pageTime()).has(time) ? "" : Axis.around(range, time).from });
}

function selectedPlan(plans) {
  if (queryParam("show")) return plans.find((plan) => plan.key === queryParam("show"));
  const inUse = byId("details").matches(":hover, :focus-within") && calendar.rows.has(foremostKey);
  if (!inUse) foremostKey = (comingPlans(calendar)[0] ?? plans.at(-1))?.key;
  return plans.find((plan) => plan.key === foremostKey);
}

function withEveryNode(plan) {
  const wanted = everyNode;
  if (wanted?.key !== plan.key || isRewound()) return plan;
  if (performance.now() - wanted.at > FETCH_MS && !document.hidden) {
    wanted.at = performance.now();
    const failed = (error) => {
      everyNode = null;
      toast(`${capitalise(error.message)}.`, "error");
    };
    callApi(`${plan.kind}s/${plan.name}`)
      .then(({ nodes }) => Object.assign(wanted, { nodes }), failed)
      .then(refresh);
  }
  return { ...plan, nodes: wanted.nodes ?? plan.nodes };
}

function emptyMessage(status, plans) {
  if (!status) return noDataState(calendar);
  const missing = [!status.maintenances && "Maintenance", !status.reservations && "GpuReservation"].filter(Boolean);
  if (missing.length) {
    const advice = ["Apply this release's CRDs and rights, as ", h("code", "gpucloud up --install"), " does."];
    return emptyState(`This cluster has no ${missing.join(" or ")} resource that the console may read`, advice);
  }
  const how = mayAct ? "Use Plan maintenance or Reserve GPUs above, or " : "An operator can plan both here, or with ";
  return (
    !plans.length &&
    emptyState(
      "Nothing is planned",
      "A maintenance takes nodes out a few at a time, and a reservation keeps GPUs for a queue. ",
      [how, h("code", "gpuctl maintain"), " and ", h("code", "gpuctl reserve"), "."],
    )
  );
}

function draw() {
  const now = pageTime();
  const axis = currentAxis();
  const status = calendar.rows.get("status");
  const plans = allPlans(calendar);
  const selected = selectedPlan(plans);
  const offsets = new Set([axis.start, axis.end - 1].map(formatOffset)).difference(new Set([ZONE]));
  patch(
    byId("zone"),
    `Times in ${ZONE.replaceAll("_", " ")}`,
    offsets.size > 0 && ` (${[...offsets].join(", then ")})`,
  );
  patch(byId("period"), axis.title);
  document.querySelector(`[name=range][value=${axis.range}]`).checked = true;
  patch(byId("empty"), emptyMessage(status, plans));
  byId("picture").hidden = !status;
  const view = { axis, now, pixels: byId("measure").clientWidth, selected: selected?.key };
  patch(byId("timeline"), status && timeline(view, plans, ends));

  const gone = status && queryParam("show") && h("p.muted", `There is no ${queryParam("show").replace("/", " ")}.`);
  const details = selected ? planDetails(withEveryNode(selected), now, mayAct) : gone;
  byId("details").hidden = !details;
  patch(byId("details"), details);
  byId("listed").hidden = !plans.length;
  planTable.show(planEntries(plans), "");
  patch(
    byId("unlisted"),
    status?.unlisted > 0 && `${formatNumber(status.unlisted)} more are not listed. gpuctl lists them all.`,
  );
  patch(byId("jobs"), table(JOB_COLUMNS, rowsUnder(ends, "job")));
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const rows = [...byId("timeline").querySelectorAll("a.calendar-row")];
  const move = (step) =>
    rows.at((Math.max(rows.indexOf(event.target), -Number(step > 0)) + step) % rows.length)?.focus();
  const action = {
    ArrowLeft: () => turnPage(-1),
    ArrowRight: () => turnPage(1),
    Home: () => setParams({ from: "" }),
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
  if (!event.target.isConnected) byId("timeline").focus();
}

function show(key) {
  const plan = allPlans(calendar).find((each) => each.key === key);
  setParams({ show: key });
  if (plan && !currentAxis().overlaps(plan.from, plan.to)) showTime(plan.from);
}

byId("page").addEventListener("click", (event) => {
  const { target } = event;
  const key = target.closest("[data-show]")?.dataset.show;
  if (key && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
    event.preventDefault();
    show(key);
    byId("details").scrollIntoView({ block: "nearest" });
  }
  if (target.dataset.time) showTime(Number(target.dataset.time));
  if (target.dataset.steps) turnPage(Number(target.dataset.steps));
  if (target.id === "today") setParams({ from: "" });
  if (target.name === "range") showTime(currentAxis().has(pageTime()) ? pageTime() : currentAxis().start, target.value);
  if (target.id === "every-node") {
    everyNode = { key: selectedPlan(allPlans(calendar)).key, at: -Infinity };
    refresh();
  }
});
// A link to a plan also brings its time into view, once the plan is known.
let linked = !queryParam("from") && queryParam("show");
calendar.on(() => {
  if (!linked || !calendar.rows.has(linked)) return;
  show(linked);
  linked = "";
});
byId("timeline").addEventListener("keydown", onKey);
bindPlanButtons(byId("details"));
addEventListener("resize", refresh);
setInterval(refresh, 1000);
refresh();
