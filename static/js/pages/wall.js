// The wall display, which rotates through scenes. It is read from a distance, has no controls, and runs for weeks.

import { alertsFeed, alertText, severityOf, sortAlerts } from "../health/alerts.js";
import { pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { briefFeed, feed, feeds } from "../lib/feed.js";
import { queryParam } from "../lib/filters.js";
import { capitalise, formatDuration } from "../lib/format.js";
import { fitItems } from "../wall/fit-items.js";
import { SCENES } from "../wall/scenes.js";

const [WIDTH, HEIGHT] = [960, 540]; // the size of the layout, which is then scaled to the screen
const RELEASE_CHECK_MS = 60_000;
const MAX_ALERTS = 6;
const wall = byId("wall");
const sceneMs = 1000 * Math.max(2, Number(queryParam("seconds")) || 20);
const requestedScenes = queryParam("scenes")
  .toLowerCase()
  .split(/[\s,]+/)
  .filter(Boolean);
const refresh = coalesced(draw, 250);
const summary = feed("summary").on(refresh);
const allowed = wall.dataset.feeds.split(" ");
const alerts = allowed.includes("alerts") && alertsFeed().on(refresh);
const scenes = (requestedScenes.length ? requestedScenes : Object.keys(SCENES))
  .filter((name) => Object.hasOwn(SCENES, name) && allowed.includes(SCENES[name].feed))
  .map((name) => {
    const root = byId("scenes").appendChild(h("div.scene", { "data-scene": name, hidden: true }));
    const source = briefFeed(SCENES[name].feed).on(refresh);
    return { name, root, source, ...SCENES[name], show: SCENES[name].mount(root, source) };
  });
let current = null;
let rotatedAt = 0;
let revoked = false;
let wasConnected = true;

function currentProblem() {
  if (revoked) return ["This display has been revoked", "An operator can make a new link under Admin, Displays."];
  if (!scenes.length)
    return ["Nothing to show", `Its scenes are ${Object.keys(SCENES).join(", ")}, as its feeds allow.`];
  const stale = [current?.source, summary].find((each) => each?.problem);
  if (!stale) return null;
  const title = stale.ageSeconds === null ? "No data" : `Out of date for ${formatDuration(stale.ageSeconds)}`;
  return [title, `${capitalise(stale.problem)}. Retrying automatically.`];
}

/** Rotates through the scenes that have content. If none has, it shows the first. */
function rotate() {
  const withContent = scenes.filter(({ source, hasContent }) => source.known && (hasContent?.(source) ?? true));
  const due = withContent.length ? withContent : scenes.slice(0, 1);
  if (!due.includes(current) || performance.now() - rotatedAt >= sceneMs) {
    current = due.find((each) => scenes.indexOf(each) > scenes.indexOf(current)) ?? due[0];
    rotatedAt = performance.now();
  }
  for (const each of scenes) each.root.hidden = revoked || each !== current;
  patch(
    byId("scene-list"),
    due.length > 1 && due.map(({ name }) => h("span", { "aria-current": name === current.name && "true" }, name)),
  );
}

function drawAlerts() {
  const band = byId("attention");
  const firing = alerts && !revoked ? sortAlerts([...alerts.rows.values()]) : [];
  const entry = (alert) => pill([alertText(alert.title, alert), severityOf(alert)[1]]);
  band.hidden = !firing.length;
  fitItems(band, firing, MAX_ALERTS, (shown) => [h("strong", "Needs attention"), shown.map(entry)]);
}

function draw() {
  rotate();
  const problem = currentProblem();
  const cluster = summary.rows.get("cluster");
  document.body.toggleAttribute("data-stale", Boolean(problem));
  patch(byId("alarm"), problem && [h("strong", problem[0]), h("span", problem[1])]);
  patch(byId("title"), current?.title ?? "gpucloud");
  patch(byId("clock"), new Date().toLocaleTimeString("en-GB", { timeStyle: "short" }));
  patch(
    byId("page-status"),
    cluster?.simulatedNodes > 0 &&
      pill([provenance() === "simulated" ? "Simulated machines" : "Partly simulated", "info"]),
    cluster?.frozen && pill(["Liveness is frozen", "bad"]),
    pill(problem ? ["Stale", "bad"] : summary.connected ? ["Live", "good"] : ["Connecting", "plain"]),
  );
  drawAlerts();
  const stat = ([value, label, tone]) => h("p.panel", { class: tone }, h("b", value), h("span.muted", label));
  patch(byId("figures"), !revoked && current?.source.known && current.show().filter(Boolean).map(stat));
  const connected = [...feeds.values()].every((each) => each.connected);
  if (connected && !wasConnected) reloadIfUpgraded();
  wasConnected = connected;
}

/**
 * Reloads the page if the server runs a new release. It waits for a response, because the browser's own error page
 * would never retry.
 */
async function reloadIfUpgraded() {
  const answer = await fetch(location.href, { method: "HEAD" }).catch(() => null);
  const release = answer?.ok && answer.headers.get("Gpucloud-Release");
  if (release && release !== wall.dataset.release) location.reload();
}

function scaleToScreen() {
  wall.style.zoom = Math.min(innerWidth / WIDTH, innerHeight / HEIGHT);
}

if (queryParam("theme") === "light") document.documentElement.dataset.theme = "light";
addEventListener("signed-out", (event) => {
  if (!wall.dataset.display) return;
  event.preventDefault();
  revoked = true;
  refresh();
});
addEventListener("resize", scaleToScreen);
setInterval(refresh, 1000);
setInterval(reloadIfUpgraded, RELEASE_CHECK_MS);
scaleToScreen();
refresh();
