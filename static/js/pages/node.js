// The Node page: one node's GPUs, holders, telemetry, faults and heartbeat.

import { bindPlanButtons } from "../calendar/controls.js";
import { nodePlanBanners } from "../calendar/notices.js";
import { showInjectButton } from "../health/controls.js";
import { exportLinks, faultHistory, warningHistory } from "../health/fault-history.js";
import { repairCause, repairState, repairUrl, timeAgo } from "../health/labels.js";
import { acceptanceBanner, mountNodeChecks } from "../health/node-checks.js";
import { callApi, confirmAction } from "../lib/api.js";
import { holderStyle, onThemeChange } from "../lib/colours.js";
import { descriptionList, emptyState, jobLink, meter, noDataState, pill } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { byName, capitalise, formatNumber, ownerOf, pluralise, UNITS } from "../lib/format.js";
import { table } from "../lib/table.js";
import { confirmDrain } from "../nodes/drain.js";
import { showHeartbeat } from "../nodes/heartbeat.js";
import { nodeStates } from "../nodes/labels.js";
import { formatCapacity, NodeGpus } from "../sharing/cards.js";
import { claimProgress } from "../sharing/claims.js";
import { openSharingDialog } from "../sharing/dialog.js";
import { mountNodeTelemetry } from "../telemetry/node.js";

const HISTORY_MS = 10_000;
const EVIDENCE_MS = 1500;
const SHARING = {
  physical: "whole cards",
  "time-sliced": "time-sliced: shares add no compute and isolate nothing",
  mps: "MPS: each share is limited, but not isolated",
  mig: "MIG: slices are isolated in hardware",
  vgpu: "virtual GPUs",
  unknown: "unknown: the node has no GPU Feature Discovery labels",
};

const { name } = byId("page").dataset;
const refresh = coalesced(draw);
const refreshHeartbeat = coalesced(() => !byId("found").hidden && showHeartbeat(heartbeats, name));
const nodes = feed("nodes", name).on(refresh);
const readings = feed("readings", name).on(refresh);
const heartbeats = feed("heartbeats", name).on(refreshHeartbeat);
const palette = { style: (owner) => holderStyle(owner, nodes.rows.get(name).colours?.[owner]) };
const gpus = new NodeGpus(palette);
const showChecks = mountNodeChecks(name, refresh);
let history = null;
let lastStates = "";
let evidence = null;
let lastFaultVersion = "";
const refreshEvidence = coalesced(loadEvidence, EVIDENCE_MS);

function holdersTable(node) {
  const swatch = (holder) => h("span.swatch", { style: palette.style(ownerOf(holder)) });
  const columns = [
    [
      "Pod",
      (holder) => [
        swatch(holder),
        holder.vm ? ownerOf(holder) : holder.pod,
        holder.stopping && [" ", pill(["Stopping", "warn"])],
      ],
    ],
    ["Job", (holder) => (holder.job ? jobLink(holder.job) : "not a GpuJob")],
    ["Holds", (holder) => pluralise(holder.units, UNITS[node.units[holder.resource]]), "numeric"],
  ];
  return (
    node.holders.length > 0 &&
    table(
      columns,
      node.holders.map((each) => [`${each.pod} ${each.resource}`, each]).sort(([a], [b]) => byName(a, b)),
    )
  );
}

function machineDetails(node) {
  const requested = ({ allocatable, inUse: held }, unit, size) => {
    const scaled = (value) => formatNumber(value === null ? null : Math.round((10 * value) / size) / 10);
    return [`${scaled(held)} of ${scaled(allocatable)} ${unit}`, meter(allocatable, [held])];
  };
  return descriptionList([
    ["Data", node.simulated ? "simulated" : "measured"],
    ["Model", node.model],
    ["Cards", node.cards === null ? Object.keys(node.resources).length > 0 && "unknown" : formatNumber(node.cards)],
    ["Sharing", Object.keys(node.resources).length > 0 && SHARING[node.sharing]],
    ["Domain", node.domain && h("a", { href: `/?q=${encodeURIComponent(node.domain)}` }, node.domain)],
    ["CPU", requested(node.host.cpu, "cores requested", 1000)],
    ["Memory", requested(node.host.memory, "GiB requested", 2 ** 30)],
    ["Pods", requested(node.host.pods, "slots", 1)],
    ["Kubelet", [node.kubelet, node.arch].filter(Boolean).join(" on ")],
    ["Taints", node.taints.length > 0 && node.taints.map((taint) => h("code", taint))],
  ]);
}

function eventList() {
  const entry = ({ id, at, what, message, warning }) =>
    h("li", { key: id, class: warning ? "warn" : "plain" }, h("strong", what), timeAgo(at), h("p.muted", message));
  if (!history) return h("p.muted", "Loading…");
  return [
    history.problem && h("p.error-text", `${capitalise(history.problem)}.`),
    history.entries.length
      ? h("ol.events", history.entries.map(entry))
      : !history.problem && h("p.muted", "Cordons, and the last hour's Kubernetes Events, appear here."),
  ];
}

async function loadHistory() {
  if (document.hidden || !nodes.rows.has(name) || nodes.problem) return;
  history = await callApi(`nodes/${name}/history`).catch((error) => ({ entries: [], problem: error.message }));
  refresh();
}

function repairBanner(repair) {
  return h(
    "section.panel.repair-banner",
    { class: repairState(repair)[1] },
    h("strong", repairCause(repair)),
    h("span.muted", capitalise(repair.message)),
    h("a.end", { href: repairUrl(repair.name) }, "View the repair"),
  );
}

function showFaultHistory(node) {
  const version = JSON.stringify([node.faults, node.lastFaultAt, node.lastWarningAt, node.repairs, node.repair]);
  const recorded = node.faults > 0 || node.repairs > 0;
  if ((recorded || node.lastWarningAt) && version !== lastFaultVersion) refreshEvidence();
  lastFaultVersion = version;
  const blank =
    node.faults === null || node.repairs === null
      ? "Unknown: the console cannot read this cluster's fault logs and repairs."
      : "None on record. What the node agent finds in this machine's kernel log appears here, by device.";
  const found = evidence?.problem
    ? h("p.error-text", `${capitalise(evidence.problem)}.`)
    : evidence && faultHistory(evidence);
  patch(
    byId("fault-history-title"),
    h("h2", "Faults", node.simulated && h("span.provenance", "simulated")),
    recorded && exportLinks(name),
  );
  patch(byId("fault-history"), recorded ? (found ?? h("p.muted", "Loading…")) : h("p.muted", blank));
  byId("warned").hidden = !(node.lastWarningAt && evidence?.warnings?.length);
  patch(byId("warnings-title"), "Warnings", node.simulated && h("span.provenance", "simulated"));
  patch(byId("warnings"), evidence?.warnings && warningHistory(evidence));
}

async function loadEvidence() {
  evidence = await callApi(`nodes/${name}/evidence`).catch((error) => ({ problem: error.message }));
  if (evidence.problem) setTimeout(refreshEvidence, HISTORY_MS);
  refresh();
}

function draw() {
  const node = nodes.rows.get(name);
  const cordonButton = byId("act");
  const gone = () => emptyState(`There is no node called ${name}`, "If it joins the cluster, it appears here.");
  patch(byId("empty"), !node && (nodes.known ? gone() : noDataState(nodes)));
  byId("found").hidden = !node;
  if (cordonButton)
    Object.assign(cordonButton, { hidden: !node, textContent: node?.unschedulable ? "Uncordon" : "Cordon" });
  if (cordonButton) byId("drain").hidden = !node;
  showInjectButton(node?.simulated, name);
  const repair = !node?.repair?.maintenance && node?.repair; // a maintenance has its own banner
  patch(byId("repair"), repair ? repairBanner(repair) : node?.unchecked && acceptanceBanner());
  patch(byId("plans"), node?.plans && nodePlanBanners(node, Boolean(cordonButton)));
  showChecks(node);
  if (!node) return patch(byId("state"));

  const cordon = node.cordonReason && `Cordoned by ${node.cordonedBy || "someone"}: ${node.cordonReason}`;
  const reasons = [capitalise(node.livenessReason), cordon].filter(Boolean).join(" · ");
  patch(byId("state"), nodeStates(node).map(pill), h("span.muted", reasons));
  patch(byId("offer"), formatCapacity(node));
  patch(byId("claim"), claimProgress(node));
  patch(byId("gpus"), gpus.draw(node, readings.rows.get(name)?.gpus));
  if (cordonButton) byId("share").hidden = !formatCapacity(node);
  if (cordonButton) byId("undo").hidden = !node.claim || Boolean(node.claim.release);
  patch(byId("holders"), holdersTable(node));
  byId("held").hidden = !node.holders.length;
  patch(byId("details"), machineDetails(node));
  patch(byId("history"), eventList());
  showFaultHistory(node);
  const states = [nodeStates(node), node.claim?.name, node.claim?.settled].join();
  if (lastStates !== states) {
    setTimeout(loadHistory, lastStates ? 800 : 0); // the Event is written a moment after the change
    lastStates = states;
    refreshHeartbeat();
  }
}

function confirmNodeAction(action) {
  confirmAction({ title: `${capitalise(action)} ${name}`, action, target: name, path: `nodes/${name}/${action}` });
}

byId("act")?.addEventListener("click", () =>
  confirmNodeAction(nodes.rows.get(name).unschedulable ? "uncordon" : "cordon"),
);
byId("drain")?.addEventListener("click", () => confirmDrain(name));
bindPlanButtons(byId("plans"));
byId("share")?.addEventListener("click", () => openSharingDialog([nodes.rows.get(name)]));
byId("undo")?.addEventListener("click", () => openSharingDialog([nodes.rows.get(name)], "undo"));
mountNodeTelemetry(byId("telemetry"), name);
onThemeChange(refreshHeartbeat);
setInterval(loadHistory, HISTORY_MS);
setInterval(refresh, 1000);
refresh();
