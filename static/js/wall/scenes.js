// The wall's scenes. `mount` returns a function that draws the scene and returns the statistics to show above it, each
// as [value, label, tone]. The rotation skips a scene while its `hasContent` is false.

import { comingPlans, OUT_STATES, planMeter, planState, planSummary } from "../calendar/plans.js";
import { formatMoney, poolState, providerState } from "../capacity/labels.js";
import { repairCause, repairState, rowsOf } from "../health/labels.js";
import { stepList } from "../health/repair-board.js";
import { copiesOf, copyCounts, smallGrid } from "../jobs/array-states.js";
import { emptyState, meter, pill } from "../lib/components.js";
import { dataPathHops, hopPanel } from "../lib/data-path.js";
import { h, patch } from "../lib/dom.js";
import { feed, rowsUnder } from "../lib/feed.js";
import { byName, capitalise, formatNumber, shortName, sum, timeSince, UNITS } from "../lib/format.js";
import { unplannedCounts } from "../nodes/labels.js";
import { FleetMap } from "../nodes/map/map.js";
import { quotaBar, quotaScale } from "../scheduling/quota.js";
import { ringCard, stalledFirst } from "../training/ring-card.js";
import { formatHours, totalSeconds, usageChart } from "../usage/chart.js";
import { MIGRATION_VERDICTS, migrationRoute, migrationState } from "../vms/labels.js";
import { forecastOutcome, mergeRounds, roundsChart } from "../vms/rounds.js";
import { fitItems } from "./fit-items.js";

const MAX_ROWS = 8; // more never fit
const MIN_REPAIRS = 4; // finished repairs fill the list up to this many
const summaryRow = (key) => feed("summary").rows.get(key);
const warningStat = (value, label, tone = "bad") => [formatNumber(value), label, value > 0 && tone];
const fitEach = (root, items, show) => fitItems(root, items, MAX_ROWS, (shown) => shown.map(show));
const wallRow = (key, ...cells) => h("section.panel.wall-row", { key }, h("h2.truncated", key), cells);
const activeMigrations = (source) => [...source.rows].filter(([key, each]) => key !== "status" && !each.finished);
const weeklyUsage = (source) =>
  rowsUnder(source, "team").flatMap(([name, team]) => (team[7].card ? [[name, team[7].card]] : []));

function fleetScene(root, source) {
  const map = new FleetMap(root.appendChild(h("div")), { packed: true });
  return () => {
    map.show(source.rows);
    const [gpus, nodes, jobs] = ["gpus", "nodes", "jobs"].map(summaryRow);
    if (!gpus || !nodes || !jobs) return [];
    const unit = Object.keys(UNITS).find((each) => gpus[each]);
    return [
      unit && [formatNumber(gpus[unit].held), `of ${formatNumber(gpus[unit].total)} ${UNITS[unit]}s held`],
      [
        formatNumber(nodes.Up),
        `of ${formatNumber(nodes.total)} nodes Up`,
        unplannedCounts(feed("summary")).Dead > 0 && "bad",
      ],
      [formatNumber(jobs.running), "jobs running"],
      [formatNumber(jobs.waiting), "waiting"],
    ];
  };
}

const queueScene = (root, source) => () => {
  const queues = [...source.rows].sort(([a, one], [b, other]) => other.used - one.used || byName(a, b));
  const scale = quotaScale(queues.map(([, each]) => each));
  const waits = ({ counts: { waiting } }) =>
    pill(waiting ? [`${formatNumber(waiting)} waiting`, "warn"] : ["None waiting", "plain"]);
  const row = ([name, each]) => wallRow(name, quotaBar(each, scale), waits(each));
  fitItems(root, queues, MAX_ROWS, (busiest) => busiest.sort(([a], [b]) => byName(a, b)).map(row));
  const jobs = summaryRow("jobs") ?? {};
  return [
    [formatNumber(jobs.running), "jobs running"],
    [formatNumber(jobs.starting), "starting"],
    warningStat(jobs.waiting, "waiting", "warn"),
  ];
};

function arraysScene(root, source) {
  const row = ([key, each]) =>
    h(
      "section.panel.wall-row.array",
      { key },
      h("h2.truncated", shortName(key)),
      h("div.row-detail", smallGrid(each, 2, 50), h("span.muted", copyCounts(each))),
    );
  return () => {
    const arrays = [...source.rows].sort(([a], [b]) => byName(a, b));
    const total = (state) => sum(arrays, ([, each]) => copiesOf(each)[state]);
    fitEach(root, arrays, row);
    return [
      [formatNumber(total("running")), "copies running"],
      [formatNumber(total("succeeded")), "succeeded"],
      warningStat(total("failed"), "failed"),
      [formatNumber(total("waiting")), "to come"],
    ];
  };
}

/** A row for each repair, since the Health page's seven columns are too narrow for type of this size. */
function repairRow(repair) {
  const { name, node, finished, waiting, message } = repair;
  const stepRunning = repair.ladder.some(({ state }) => state === "UnderWay");
  const note =
    message !== repair.summary && h("span", { class: waiting ? "blocked-note" : "muted" }, capitalise(message));
  return h(
    "section.panel.wall-row.repair",
    { key: name, class: repairState(repair)[1] },
    h("strong", node),
    h("div.row-detail", h("span", repairCause(repair)), stepRunning && !waiting ? stepList(repair.ladder) : note),
    h("div.repair-status", pill(repairState(repair)), h("span.muted", timeSince(repair.since), finished && " ago")),
  );
}

function healthScene(root, source) {
  return () => {
    const status = source.rows.get("status");
    if (!status?.installed) return [];
    const repairs = rowsOf(source.rows, "repair").sort((a, b) => b.since.localeCompare(a.since));
    const severity = ({ phase }) => (phase === "Quarantined" ? 0 : 1);
    const open = repairs.filter((each) => !each.finished);
    open.sort((a, b) => severity(a) - severity(b) || a.createdAt.localeCompare(b.createdAt));
    const ended = repairs.filter((each) => each.finished).slice(0, Math.max(0, MIN_REPAIRS - open.length));
    const all = status.underWay + status.phases.Quarantined + ended.length;
    if (all) fitItems(root, [...open, ...ended], MAX_ROWS, (shown) => shown.map(repairRow), all);
    else patch(root, emptyState("No machine is in repair", "One that reports a fault appears here."));
    return [
      warningStat(status.underWay, "in repair", "warn"),
      warningStat(status.phases.Quarantined, "quarantined"),
      status.inMaintenance > 0 && [formatNumber(status.inMaintenance), "in maintenance"],
      [formatNumber(status.budgetUsed), `of ${formatNumber(status.budget)} repair slots`],
      status.paused ? ["Paused", "automation", "warn"] : warningStat(status.alerts, "alerts"),
    ];
  };
}

function calendarScene(root, source) {
  const row = (plan) =>
    wallRow(plan.name, h("div.row-detail", planMeter(plan), h("span.muted", planSummary(plan))), pill(planState(plan)));
  return () => {
    const plans = comingPlans(source);
    const total = (of) => sum(plans, (plan) => of(plan) || 0);
    const turns = (...states) => total((plan) => sum(states, (state) => plan.states?.[state] ?? 0));
    fitEach(root, plans, row);
    return [
      [formatNumber(turns(...OUT_STATES)), "nodes in maintenance", turns("Failed") > 0 && "bad"],
      [formatNumber(turns("Waiting")), "to go"],
      [formatNumber(total((plan) => plan.phase === "Active" && plan.gpus - plan.short)), "GPUs reserved now"],
    ];
  };
}

const ringsScene = (root, source) => () => {
  const healthy = ([, ring]) => !(ring.stall || ring.stragglers.length);
  const gangs = stalledFirst(source.rows).sort((a, b) => healthy(a) - healthy(b));
  fitEach(root, gangs, ringCard);
  return [
    [formatNumber(gangs.length), "gangs running"],
    warningStat(gangs.filter(([, ring]) => ring.stall).length, "stalled"),
    warningStat(gangs.filter(([, ring]) => ring.stragglers.length).length, "with a straggler", "warn"),
  ];
};

const migrationsScene = (root, source) => () => {
  const live = activeMigrations(source).sort(([, a], [, b]) => byName(a.vm, b.vm));
  const panel = ([key, each]) => {
    const { vm, measured, forecast } = each;
    const state = pill(forecast ? MIGRATION_VERDICTS[forecast.verdict] : migrationState(each));
    const rounds =
      measured &&
      roundsChart(mergeRounds(measured.rounds, forecast?.rounds ?? []), forecast ? forecastOutcome(forecast) : []);
    return h(
      "section.panel",
      { key },
      h("div.toolbar", h("h2", vm), state, h("span.muted", migrationRoute(each))),
      rounds,
    );
  };
  fitEach(root, live, panel);
  const diverging = live.filter(([, each]) => each.forecast?.verdict === "diverges");
  return [[formatNumber(live.length), "migrating"], warningStat(diverging.length, "will not converge")];
};

const capacityScene = (root, source) => () => {
  const status = source.rows.get("status");
  if (!status) return [];
  const all = status.home + status.outside || 1;
  const part = (amount, of, label) => h("div.row-detail", meter(of, [amount]), h("span.muted", label));
  const providers = rowsUnder(source, "provider").filter(([, each]) => each.offers.length);
  const lines = [
    ...providers.map(
      ([name, each]) =>
        () =>
          wallRow(name, part(each.pods, all, `${formatNumber(each.pods)} of ${all} pods`), pill(providerState(each))),
    ),
    ...rowsUnder(source, "pool").map(
      ([name, each]) =>
        () =>
          wallRow(
            `Pool ${name}`,
            part(each.ready, each.replicas, `${each.ready} of ${each.replicas} machines`),
            pill(poolState(each)),
          ),
    ),
  ];
  fitEach(root, lines, (draw) => draw());
  return [
    [formatNumber(status.home), "pods in this cluster"],
    [formatNumber(status.outside), "outside"],
    warningStat(status.waiting, "waiting", "warn"),
    [formatMoney(status.cost), "spent an hour"],
  ];
};

const usageScene = (root, source) => () => {
  const teams = weeklyUsage(source).sort(([, a], [, b]) => totalSeconds(b) - totalSeconds(a));
  const of = (...kinds) => formatHours(sum(teams, ([, split]) => sum(kinds, (kind) => split[kind] ?? 0)));
  fitItems(root, teams, MAX_ROWS, (shown) => usageChart("card", shown));
  const marked = (kind, label) => [h("i.mark", { class: kind }), label];
  return [
    [of("busy"), marked("busy", "hours busy")],
    [of("idle"), marked("idle", "idle")],
    [of("faults"), marked("faults", "lost to faults")],
    [of("failures"), marked("failures", "to job failures")],
    [of("preemption"), marked("preemption", "to preemption")],
    [of("maintenance", "planned"), [h("i.mark.maintenance"), ...marked("planned", "to planned work")]],
  ];
};

const controllersScene = (root, source) => () => {
  patch(root, h("ol.data-path", dataPathHops(source, feed("summary")).map(hopPanel)));
  return [];
};

export const SCENES = {
  fleet: { title: "Fleet", feed: "map", mount: fleetScene },
  queue: { title: "Queues", feed: "queues", mount: queueScene, hasContent: ({ rows }) => rows.size > 0 },
  calendar: {
    title: "Planned",
    feed: "calendar",
    mount: calendarScene,
    hasContent: (all) => comingPlans(all).length > 0,
  },
  arrays: { title: "Arrays", feed: "arrays", mount: arraysScene, hasContent: ({ rows }) => rows.size > 0 },
  health: {
    title: "Repairs",
    feed: "health",
    mount: healthScene,
    hasContent: ({ rows }) => !!rows.get("status")?.installed,
  },
  rings: { title: "Training runs", feed: "rings", mount: ringsScene, hasContent: ({ rows }) => rows.size > 0 },
  migrations: {
    title: "VM migrations",
    feed: "migrations",
    mount: migrationsScene,
    hasContent: (all) => activeMigrations(all).length > 0,
  },
  capacity: {
    title: "Overflow and machine pools",
    feed: "capacity",
    mount: capacityScene,
    hasContent: ({ rows }) => rows.size > 1,
  },
  usage: {
    title: "Usage in the last 7 days",
    feed: "usage",
    mount: usageScene,
    hasContent: (all) => weeklyUsage(all).length > 0,
  },
  controllers: { title: "Controllers", feed: "controllers", mount: controllersScene },
};
