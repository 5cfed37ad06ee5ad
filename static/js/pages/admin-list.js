// The admin's live lists of nodes, claims, jobs, VMs and repairs. The selection survives every update.

import { showPause } from "../health/controls.js";
import { repairCause, repairState, repairUrl, rowsOf, timeAgo } from "../health/labels.js";
import { JOB_COLUMNS, matchingJobs } from "../jobs/columns.js";
import { omittedNote } from "../jobs/omitted.js";
import { nodeLink, pill } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { briefFeed, feed } from "../lib/feed.js";
import { onFilterChange, queryParam, searchMatcher } from "../lib/filters.js";
import { byName, capitalise, formatNumber, ownerOf, sum } from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import {
  formatInUse,
  matchingNodes,
  NODE_DETAIL_COLUMNS,
  NODE_NAME_COLUMN,
  NODE_STATE_COLUMN,
} from "../nodes/columns.js";
import { advertisedResources } from "../sharing/cards.js";
import { CLAIM_COLUMNS, claimSummary, matchingClaims } from "../sharing/claims.js";
import { openSharingDialog } from "../sharing/dialog.js";
import { matchingVms, VM_COLUMNS } from "../vms/labels.js";

const heldByUnit = ({ resources, units }) =>
  [...Map.groupBy(advertisedResources(resources), ([name]) => units[name])].map(([unit, entries]) => {
    const total = (field) => sum(entries, ([, figures]) => figures[field]);
    return formatInUse(entries[0][1].inUse === null ? null : total("inUse"), total("allocatable"), unit);
  });

function matchingRepairs(rows) {
  const matches = searchMatcher();
  return [...rows]
    .filter(([name, repair]) => matches(() => [name, repair.node, repairState(repair)[0], repairCause(repair)]))
    .sort(([a, first], [b, second]) => second.createdAt.localeCompare(first.createdAt) || byName(a, b));
}

function unlistedNote(listed, { rows }) {
  const rest = sum(Object.values(rows.get("status")?.phases ?? {}), (each) => each) - listed;
  return (
    rest > 0 && [`${formatNumber(rest)} more are not listed. `, h("code", "kubectl get noderepairs"), " has them all."]
  );
}

function omittedJobsNote(_, source) {
  const everything = new URLSearchParams(location.search);
  everything.set("all", 1);
  const link = h("a", { href: `?${everything}` }, "list them all");
  return source.omitted > 0 && [omittedNote(source), " To select among them, ", link, "."];
}

const KINDS = {
  node: {
    source: "nodes",
    matching: (rows) => matchingNodes(rows, (node) => node.holders.map(ownerOf)),
    value: (name) => name,
    selectable: () => true,
    node: (node) => node,
    columns: [
      NODE_NAME_COLUMN,
      NODE_STATE_COLUMN,
      ...NODE_DETAIL_COLUMNS,
      ["Held", (node) => heldByUnit(node).join(", ") || "no GPUs"],
      ["Sharing", claimSummary],
      ["Cordon", (node) => [node.cordonedBy, node.cordonReason].filter(Boolean).join(": "), "prose"],
    ],
  },
  gpuclaim: {
    source: "claims",
    matching: matchingClaims,
    note: (listed) =>
      !listed && ["Dividing a node's GPUs, under ", h("a", { href: "../node/" }, "Nodes"), ", makes one."],
    value: (name) => name,
    selectable: (claim) => !claim.release && claim.nodes.length === 1,
    node: (claim) => ({ node: claim.nodes[0] }),
    columns: CLAIM_COLUMNS,
  },
  gpujob: {
    source: "jobs",
    matching: matchingJobs,
    note: omittedJobsNote,
    value: (key, job) => `${key} ${job.uid}`,
    selectable: (job) => job.kind === "GpuJob",
    columns: JOB_COLUMNS,
  },
  virtualmachine: {
    source: "vms",
    plural: "virtual machines",
    matching: matchingVms,
    value: (key) => key,
    selectable: () => true,
    columns: VM_COLUMNS,
  },
  noderepair: {
    source: "health",
    plural: "repairs",
    rows: (rows) => new Map(rowsOf(rows, "repair").map((repair) => [repair.name, repair])),
    matching: matchingRepairs,
    note: unlistedNote,
    value: (name) => name,
    selectable: (repair) => !repair.finished,
    columns: [
      ["Repair", (_, name) => h("a", { href: repairUrl(name) }, name)],
      ["Node", (repair) => nodeLink(repair.node)],
      ["State", (repair) => pill(repairState(repair))],
      ["Since", (repair) => timeAgo(repair.since)],
      ["Cause", repairCause, "prose"],
      ["Message", (repair) => capitalise(repair.message), "prose"],
    ],
  },
};

const FIELD = "_selected_action";
const form = byId("list");
const kind = KINDS[form.dataset.kind];
const refresh = coalesced(draw, 200);
const source = (queryParam("all") ? feed : briefFeed)(kind.source).on(refresh);
const rows = () => kind.rows?.(source.rows) ?? source.rows;
const selected = new Set();
const checkbox = (attributes) => h("input", { type: "checkbox", ...attributes });
const selectColumn = [
  () => checkbox({ id: "all", "aria-label": "Select all that match" }),
  (row, key) =>
    kind.selectable(row) && checkbox({ name: FIELD, value: kind.value(key, row), "aria-label": `Select ${key}` }),
];
const table = new PagedTable(
  byId("table"),
  "mayAct" in form.dataset ? [selectColumn, ...kind.columns] : kind.columns,
  refresh,
);
const values = (entries) => entries.filter(([, row]) => kind.selectable(row)).map((entry) => kind.value(...entry));

function draw() {
  const matching = kind.matching(rows());
  const whenEmpty = rows().size ? "Nothing matches the search." : `There are no ${kind.plural ?? kind.source}.`;
  table.show(matching, source.known ? whenEmpty : "No data yet.");
  patch(byId("note"), kind.note?.(rows().size, source));
  if (!byId("selected")) return;
  showPause(source.rows.get("status"));
  if (source.known) for (const gone of selected.difference(new Set(values([...rows()])))) selected.delete(gone);
  for (const input of form.querySelectorAll(`[name=${FIELD}]`)) input.checked = selected.has(input.value);
  const inView = values(matching).filter((value) => selected.has(value)).length;
  if (byId("all")) byId("all").checked = inView > 0 && inView === values(matching).length;
  const hidden = selected.size - inView;
  patch(
    byId("selected"),
    `${formatNumber(selected.size)} selected`,
    hidden > 0 && `, ${formatNumber(hidden)} hidden by the search`,
  );
  for (const button of form.querySelectorAll("[name=action], [data-sharing]")) button.disabled = !selected.size;
}

byId("table").addEventListener("change", ({ target }) => {
  for (const value of target.id === "all" ? values(kind.matching(rows())) : [target.value]) {
    selected[target.checked ? "add" : "delete"](value);
  }
  draw();
});
for (const button of form.querySelectorAll("[data-sharing]")) {
  const nodes = () => [...selected].sort(byName).map((key) => kind.node(source.rows.get(key)));
  button.addEventListener("click", () => openSharingDialog(nodes(), button.dataset.sharing));
}
form.addEventListener("formdata", ({ formData }) => {
  formData.delete(FIELD);
  for (const value of selected) formData.append(FIELD, value);
});
onFilterChange(refresh);
if (kind.source !== "nodes") setInterval(refresh, 1000);
refresh();
