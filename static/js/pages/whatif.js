// The What if page. It starts a replay, asks for its progress until it has ended, and draws its result.

import { callApi } from "../lib/api.js";
import { onThemeChange } from "../lib/colours.js";
import { emptyState, meter, toast } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { queryParam } from "../lib/filters.js";
import { capitalise, formatList } from "../lib/format.js";
import { changesOf, formatMoment, formatPeriod } from "../whatif/labels.js";
import { drawOverTime, overTimeTable } from "../whatif/over-time.js";
import { notes, teamChart, tiles, verdict } from "../whatif/result.js";
import { loadOutline, question, showQuestion } from "../whatif/scenario.js";

const POLL_MS = 700;
const operates = "operates" in byId("status").dataset;
let wanted = null; // the number of the replay that the page follows
let shown = null;
let problem = "";
let timer = 0;

const isActive = (replay) => ["Queued", "Running"].includes(replay?.state);
const summaryOf = (replay) => formatList(changesOf(replay), 2) || "nothing changed";

function progress() {
  const percent = Math.floor(100 * shown.progress);
  return h(
    "section.panel.progress",
    h(
      "div.toolbar",
      h("h2", `${shown.message || "Waiting for a worker"}…`),
      operates && h("button.btn.end", { type: "button", id: "cancel" }, "Cancel"),
    ),
    h("div", { role: "progressbar", "aria-label": "Replay", "aria-valuenow": percent }, meter(100, [percent, "info"])),
    h("p.muted", `${percent}% · ${formatPeriod(shown)} · ${summaryOf(shown)} · started by ${shown.askedBy}`),
    problem && h("p.error-text", `${capitalise(problem)}.`),
  );
}

function status() {
  if (isActive(shown)) return progress();
  if (problem) return emptyState("No replay to show", `${capitalise(problem)}.`);
  if (shown?.result || (wanted && !shown)) return null;
  if (shown) return emptyState(`Replay ${shown.id} has no result`, `${capitalise(shown.message)}.`);
  const advice = operates
    ? "Choose a period, change a quota, the nodes or the policy, and press Replay. Waits and utilisation by team then appear here, beside what really happened."
    : "When an operator replays a period, its waits and utilisation by team appear here.";
  return emptyState("No replay yet", advice);
}

function draw() {
  patch(byId("status"), status());
  byId("result").hidden = !shown?.result;
  if (!shown?.result) return;
  patch(byId("verdict"), verdict(shown));
  patch(byId("tiles"), tiles(shown.result));
  patch(byId("teams"), teamChart(shown.result));
  patch(byId("over-time-table"), overTimeTable(shown));
  patch(byId("notes"), notes(shown.result));
  drawOverTime(byId("over-time"), shown);
}

async function listReplays() {
  const { replays } = await callApi("what-if").catch(() => ({ replays: [] }));
  const label = (each) =>
    `${formatMoment(each.askedAt)} · ${summaryOf(each)}${each.state === "Done" ? "" : ` (${each.state.toLowerCase()})`}`;
  patch(
    byId("replays"),
    replays.map((each) => h("option", { value: each.id }, label(each))),
  );
  byId("replays").value = wanted;
  byId("replays").hidden = !replays.length;
  return replays;
}

/** Shows this replay, and follows it while it runs. Resolves to it, unless it could not be read. */
async function follow(number) {
  clearTimeout(timer);
  if (wanted !== number) shown = null;
  wanted = number;
  history.replaceState(null, "", `?replay=${encodeURIComponent(number)}`);
  const answer = await callApi(`what-if/${encodeURIComponent(number)}`).catch((error) => error);
  if (wanted !== number) return null;
  const failed = answer instanceof Error;
  problem = failed ? answer.message : "";
  if (!failed && answer.state !== shown?.state) listReplays();
  if (!failed) shown = answer;
  clearTimeout(timer);
  if (isActive(shown)) timer = setTimeout(() => follow(number), POLL_MS);
  draw();
  return failed ? null : answer;
}

async function open(number) {
  const replay = number && (await follow(String(number)));
  if (replay) showQuestion(replay);
  else loadOutline();
  draw();
}

byId("scenario").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!operates || byId("start").disabled) return;
  byId("start").disabled = true;
  const answer = await callApi("what-if", question()).catch((error) => error);
  byId("start").disabled = false;
  patch(byId("refusal"), answer instanceof Error && `${capitalise(answer.message)}.`);
  if (answer instanceof Error) return listReplays();
  await follow(String(answer.id));
  byId("status").scrollIntoView({ block: "nearest" });
});
byId("status").addEventListener("click", async (event) => {
  if (event.target.id !== "cancel") return;
  await callApi(`what-if/${wanted}/cancel`, {}).catch((error) => toast(`${capitalise(error.message)}.`, "error"));
  follow(wanted);
});
byId("replays").addEventListener("change", (event) => open(event.target.value));
const redraw = coalesced(draw);
onThemeChange(redraw);
addEventListener("resize", redraw);

const replays = await listReplays();
open(queryParam("replay") || replays.find((each) => each.state === "Done" || isActive(each))?.id);
