// The top bar and the notices of every page: whether the page is live, which cluster it shows, and what that cluster
// lacks.

import { isRewound, onClockChange, pageTime, playbackSpeed } from "../rewind/clock.js";
import { dismissLater, pill, provenance } from "./components.js";
import { byId, coalesced, h, patch } from "./dom.js";
import { feed, feeds } from "./feed.js";
import { capitalise, formatDuration } from "./format.js";
import { mountMenus, showParts } from "./navigation.js";

const NO_LEADER_WARNING_MS = 10_000; // longer than a failover takes
const RESEND_MS = 3000;
const refresh = coalesced(draw);
const summary = feed("summary").on(refresh);
let leaderSeenAt = performance.now();

const notice = (key, tone, title, ...text) => h("p", { key, class: tone }, h("strong", title), text);

function clusterNotices(cluster) {
  if (isRewound() || cluster.leader || cluster.ownership !== "ours") leaderSeenAt = performance.now();
  // Only the Health page and the list of claims use these informers, and those pages mark themselves as stale.
  const pageSpecific = [...cluster.healthInformers, ...cluster.claimInformers];
  const unwatched = Object.entries(cluster.problems)
    .filter(([name]) => !pageSpecific.includes(name))
    .map(([name, problem]) => `${name}: ${problem}`);
  return [
    cluster.ownership === "foreign" &&
      notice("foreign", "info", "Watching only.", "Another gpucloud installation manages this cluster."),
    cluster.ownership === "none" &&
      notice(
        "none",
        "info",
        "Not installed.",
        "This cluster lacks the GpuJob resource or the namespace gpucloud-system, so no job can run. Add ",
        h("code", "--install"),
        " to ",
        h("code", "gpucloud up"),
        " to create them.",
      ),
    cluster.frozen &&
      notice(
        "frozen",
        "bad",
        "Liveness is frozen.",
        "Too many nodes stopped renewing their Leases at once, so none is declared Dead.",
      ),
    performance.now() - leaderSeenAt > NO_LEADER_WARNING_MS &&
      notice("leader", "bad", "No worker is the leader.", "Jobs will not start. The Controllers page says why."),
    cluster.settled && unwatched.length > 0 && notice("unwatched", "warn", "Not watched.", unwatched.join("; ")),
  ];
}

function draw() {
  const stale = [...feeds.values()].find((each) => each.problem && each.name !== "heartbeats");
  const age = stale?.ageSeconds == null ? null : formatDuration(stale.ageSeconds);
  const cluster = summary.rows.get("cluster");
  showParts(summary.rows.get("absent"));
  document.body.toggleAttribute("data-stale", Boolean(stale));
  const connected = [...feeds.values()].every((each) => each.connected);
  const gap = isRewound() && connected && stale && !stale.known;
  const shown = isRewound()
    ? [playbackSpeed() ? `Playing at ${playbackSpeed()}×` : "Rewound", "info"]
    : ["Live", "good"];
  const live = connected ? shown : ["Connecting", "plain"];
  patch(
    byId("page-status"),
    cluster?.simulatedNodes > 0 &&
      pill([provenance() === "simulated" ? "Simulated machines" : "Partly simulated", "info"]),
    cluster && !cluster.simulatedNodes && h("span.muted", { title: cluster.server }, cluster.context),
    pill(stale && !(isRewound() && connected) ? [age ? `Stale for ${age}` : "No data", "bad"] : live),
  );
  if (isRewound() && connected) {
    const time = new Date(pageTime()).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
    const [tone, text] = stale
      ? ["warn", `${gap ? "A gap in the recording" : "The console was out of date then"}: ${stale.problem}.`]
      : ["info", "This is the cluster as it was. Go live to act on it."];
    return patch(byId("notices"), notice("past", tone, time, text), !stale && cluster && clusterNotices(cluster));
  }
  const notices = stale
    ? notice("stale", "bad", age ? "Out of date." : "No data.", `${capitalise(stale.problem)}. Retrying automatically.`)
    : cluster && clusterNotices(cluster);
  patch(byId("notices"), notices);
}

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});
// The second click of a double click could confirm effects that the first has only just brought up.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form .buttons button")) event.preventDefault();
});
// Sending a form again would abandon the first answer, which may hold a secret that is shown only once.
for (const form of document.querySelectorAll("form:has([name=once])")) {
  let sent = false;
  form.addEventListener("submit", (event) => {
    if (sent) event.preventDefault();
    sent = true;
    setTimeout(() => {
      sent = false;
    }, RESEND_MS);
  });
}
for (const message of document.querySelectorAll(".toast.success")) dismissLater(message);
mountMenus();
setInterval(refresh, 1000);
onClockChange(refresh);
refresh();
