// The Usage page. One view shows a month over time, and the other what was wasted in the last days. Below both are the
// usage and quotas across sites.

import { adminLink, quotaInUse, siteAge, siteState } from "../capacity/labels.js";
import { emptyState, meter, noDataState, pill } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed, rowsUnder } from "../lib/feed.js";
import { onFilterChange, queryParam } from "../lib/filters.js";
import { byName, formatNumber, sum, timeSince } from "../lib/format.js";
import { table } from "../lib/table.js";
import { isRewound } from "../rewind/clock.js";
import {
  formatHours,
  KIND_COLUMNS,
  totalSeconds,
  UNIT_NOUNS,
  USAGE_KINDS,
  usageChart,
  usageTile,
} from "../usage/chart.js";
import { MonthView } from "../usage/month-view.js";

const month = new MonthView();
const refresh = coalesced(draw, 250);
const usage = feed("usage").on(refresh);

function sitesPanel(sites) {
  const keys = [
    ...new Set(
      sites.flatMap(([, site]) =>
        Object.entries(site.teams).flatMap(([team, units]) => Object.keys(units).map((unit) => `${team}/${unit}`)),
      ),
    ),
  ];
  const at = (site, key) => totalSeconds(site.teams[key.split("/")[0]]?.[key.split("/")[1]]);
  const columns = [
    ["Team", (_, key) => key.split("/")[0]],
    ["Hours of", (_, key) => `${UNIT_NOUNS[key.split("/")[1]]}s`],
    ...sites.map(([name, site]) => [
      name,
      (_, key) => (site.until ? formatHours(at(site, key)) : "unknown"),
      "numeric",
    ]),
    ["All sites", (_, key) => h("b", formatHours(sum(sites, ([, site]) => at(site, key)))), "numeric"],
  ];
  const siteStatus = ([name, site]) =>
    h(
      "div.pills",
      { key: name },
      h("strong", name),
      pill(siteState(site)),
      h("small.muted", [siteAge(site), site.problem].filter(Boolean).join(" · ")),
    );
  if (sites.length < 2)
    return h(
      "p.muted",
      "Add another installation under ",
      adminLink("site", "Admin"),
      ", and each team's hours add up across both.",
    );
  return [
    sites.map(siteStatus),
    table(
      columns,
      keys.sort(byName).map((key) => [key, null]),
    ),
  ];
}

function quotaRow([name, quota]) {
  const site = ([where, { share, inUse, lacks, heardAt }]) =>
    h(
      "div.share",
      { key: where, style: { "flex-grow": Math.max(1, share) } },
      meter(share || 1, [inUse]),
      h(
        "small",
        h("strong", where),
        ` ${formatNumber(inUse)} of ${formatNumber(share)}`,
        lacks > 0 && `, lacks ${formatNumber(lacks)}`,
      ),
      heardAt && h("small.muted", `${timeSince(heardAt)} old`),
    );
  return h(
    "div.shared",
    { key: name },
    h(
      "p",
      h("strong", name),
      h("span.muted", ` ${quotaInUse(quota)} GPUs in use${quota.confirmed ? "" : "; waiting to hear from every site"}`),
    ),
    h(
      "div.shares",
      Object.entries(quota.sites)
        .sort(([a], [b]) => byName(a, b))
        .map(site),
    ),
  );
}

/** Only the feeds are recorded, so the past has only the recent view. A link that names `days` means that view too. */
function currentView() {
  const named = queryParam("view") || (queryParam("days") && "recent");
  const view = isRewound() || named === "recent" ? "recent" : "month";
  document.querySelector(`[name=view][value=${view}]`).checked = true;
  return view;
}

function draw() {
  const view = currentView();
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view;
  if (view === "month") month.refresh(usage.rows.get("status")?.until);
  else drawRecent();
  patch(byId("sites"), sitesPanel(rowsUnder(usage, "site")), rowsUnder(usage, "quota").map(quotaRow));
}

function drawRecent() {
  const days = ["1", "7"].includes(queryParam("days")) ? queryParam("days") : "30";
  const status = usage.rows.get("status");
  const teams = rowsUnder(usage, "team");
  const of = (unit) => teams.filter(([, team]) => team[days][unit]).map(([name, team]) => [name, team[days][unit]]);
  const units = Object.keys(UNIT_NOUNS).filter((unit) => of(unit).length);
  const none = status
    ? emptyState("No GPU has been held in these days", "Run a job, and its hours are counted here.")
    : noDataState(usage);
  const jobs = usage.rows.get("jobs")?.[days] ?? [];
  byId("export").search = `days=${days}&by=day&format=csv`;
  byId("losses").search = `days=${days}&format=csv`;
  patch(
    byId("tiles"),
    units.length > 0 && Object.entries(USAGE_KINDS).map((kind) => usageTile(kind, of(units[0]), units[0])),
  );
  patch(byId("charts"), units.length ? units.map((unit) => usageChart(unit, of(unit))) : none);
  byId("waste").hidden = !jobs.length;
  const columns = [
    ["Job", (job) => `${job.team}/${job.name ?? job.job}`],
    ["Queue", (job) => job.queue],
    ["Hours of", (job) => `${UNIT_NOUNS[job.unit]}s`],
    ...KIND_COLUMNS,
  ];
  patch(
    byId("table"),
    table(
      columns,
      jobs.map((job) => [[job.team, job.queue, job.job, job.unit].join("/"), job]),
    ),
  );
}

feed("summary").on(refresh);
onFilterChange(refresh);
setInterval(refresh, 1000);
refresh();
