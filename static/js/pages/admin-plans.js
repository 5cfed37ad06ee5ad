// The admin's live lists of maintenances and of reservations.

import { PLAN_COLUMNS, planEntries, planTexts } from "../calendar/columns.js";
import { bindPlanButtons, planButtons } from "../calendar/controls.js";
import { plansOf } from "../calendar/plans.js";
import { ZONE } from "../calendar/times.js";
import { byId, coalesced, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { onFilterChange, searchMatcher } from "../lib/filters.js";
import { PagedTable } from "../lib/table.js";

const { kind } = byId("table").dataset;
const refresh = coalesced(draw, 200);
const calendar = feed("calendar").on(refresh);
const table = new PagedTable(
  byId("table"),
  [...PLAN_COLUMNS, ...(byId("create") ? [["Change", planButtons]] : [])],
  refresh,
);

function draw() {
  const matches = searchMatcher();
  const all = plansOf(calendar, kind);
  const whenEmpty = all.length ? "Nothing matches the search." : `There is no ${kind} yet.`;
  table.show(
    planEntries(all.filter((plan) => matches(() => planTexts(plan)))),
    calendar.known ? whenEmpty : "No data yet.",
  );
}

patch(byId("zone"), `Times in ${ZONE}`);
bindPlanButtons(byId("table"));
onFilterChange(refresh);
refresh();
