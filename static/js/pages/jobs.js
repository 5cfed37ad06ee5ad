// The Jobs page: the reader's own jobs and then everybody else's, of the present and the past.

import { causePill, lastFailedAttempt } from "../failures/cause.js";
import { idleWarningPill } from "../idle/labels.js";
import { smallGrid } from "../jobs/array-states.js";
import { goodputCell } from "../jobs/goodput.js";
import { endOf, poll, runUrl, trackSpan, withLiveRow } from "../jobs/history.js";
import { jobSize, jobState } from "../jobs/labels.js";
import { callApi } from "../lib/api.js";
import { emptyState, pill, provenance } from "../lib/components.js";
import { byId, coalesced, h, patch } from "../lib/dom.js";
import { briefFeed } from "../lib/feed.js";
import { onFilterChange, queryParam } from "../lib/filters.js";
import { capitalise, formatShortDuration, jobName, pluralise } from "../lib/format.js";
import { table } from "../lib/table.js";

const POLL_MS = 3000;
const DEBOUNCE_MS = 150;
const FILTERS = ["q", "state", "days", "namespace", "queue", "owner"];
// `cursors` leads to the page that is shown, so the last is its own and the others are the way back.
const lists = [
  { root: byId("mine"), title: "Mine", mine: true, limit: 15, cursors: [], page: null },
  { root: byId("others"), title: "Everybody else's", mine: false, limit: 30, cursors: [], page: null },
];
const refresh = coalesced(draw, 100);
const live = briefFeed("jobs").on(coalesced(draw, 500));
let problem = "";
let timer = 0;

const filters = () => FILTERS.map((name) => [name, queryParam(name)]).filter(([, value]) => value);
const queryOf = ({ mine, limit, cursors }) =>
  String(new URLSearchParams([...filters(), ["mine", mine], ["limit", limit], ["after", cursors.at(-1) ?? ""]]));

async function loadList(list) {
  const query = queryOf(list);
  const page = await callApi(`jobs?${query}`);
  if (query === queryOf(list)) list.page = page;
}

async function load() {
  problem = await Promise.all(lists.map(loadList)).then(
    () => "",
    (error) => `${capitalise(error.message)}. Retrying automatically.`,
  );
  draw();
}

/** When the job waited and when it was admitted, on the axis that the rows of its list share. */
function lifeline(job, from, to) {
  const span = trackSpan(from, to);
  const ended = endOf(job) ? Date.parse(endOf(job)) : to;
  const started = job.firstAdmittedAt ?? job.attempts[0]?.admittedAt;
  const admitted = started ? Date.parse(started) : ended;
  const tone = job.phase === "Succeeded" ? "info" : jobState(job)[1];
  return h(
    "div.track",
    { "aria-hidden": "true" },
    span(Date.parse(job.createdAt), admitted, "queued"),
    started && span(admitted, ended, tone),
  );
}

function outcome(job) {
  const failed = job.phase === "Failed" && lastFailedAttempt(job.attempts);
  return h(
    "div.pills",
    pill(jobState(job)),
    idleWarningPill(job),
    failed && causePill(failed),
    job.array && smallGrid(job),
  );
}

const between = (from, to) => formatShortDuration(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000);

function submitter({ submittedBy, source }) {
  const text = submittedBy || source;
  return h("span", { title: text }, text);
}

function columns(jobs, mine) {
  const from = Math.min(...jobs.map((job) => Date.parse(job.createdAt)));
  const to = Math.max(...jobs.map((job) => (endOf(job) ? Date.parse(endOf(job)) : Date.now())));
  return [
    ["Job", (job) => h("a", { href: runUrl(job.key, job.uid) }, jobName(job.key))],
    ["State", outcome],
    [`Over ${formatShortDuration((to - from) / 1000)}`, (job) => lifeline(job, from, to), "lifeline"],
    ["Submitted", (job) => h("time", { title: job.createdAt }, `${between(job.createdAt)} ago`), "numeric"],
    ["Lasted", (job) => between(job.createdAt, endOf(job)), "numeric"],
    ["Size", jobSize],
    ["Queue", (job) => job.queue],
    !mine && ["By", submitter, "submitter"],
    [() => ["Goodput ", h("span.provenance", provenance())], (job) => goodputCell(job.goodput)],
    ["Message", (job) => h("span", { title: job.message }, job.message), "one-line"],
  ].filter(Boolean);
}

function drawList({ root, title, mine, cursors, page }) {
  const jobs = page.jobs.map((record) => withLiveRow(record, live.rows.get(record.key)));
  const turn = (label, step, possible) =>
    h("button.btn", { type: "button", "data-turn": step, disabled: !possible }, label);
  const paged = cursors.length > 0 || page.next;
  const none =
    filters().length || cursors.length
      ? "None matches."
      : mine
        ? "You have submitted none."
        : "Nobody else has submitted any.";
  patch(
    root,
    h(
      "div.toolbar",
      h("h2", title),
      paged && h("div.buttons.end", turn("Newer", "back", cursors.length > 0), turn("Older", "on", page.next)),
    ),
    jobs.length
      ? table(
          columns(jobs, mine),
          jobs.map((job) => [job.uid, job]),
        )
      : h("p.muted", none),
  );
}

function draw() {
  patch(byId("problem"), problem);
  if (lists.some((list) => !list.page)) return;
  const empty = lists.every((list) => !list.page.jobs.length && !list.cursors.length);
  const nothing = filters().length
    ? emptyState("No job matches", "Try fewer words, another state or a longer past.")
    : emptyState("No jobs yet", "Submit one with the button above, or with ", h("code", "gpuctl submit"), ".");
  patch(byId("empty"), empty && nothing);
  for (const list of lists) {
    list.root.hidden = empty;
    drawList(list);
  }
  patch(byId("retention"), `A job is listed for ${pluralise(lists[0].page.historyDays, "day")} after it is deleted.`);
}

onFilterChange(() => {
  for (const list of lists) list.cursors = [];
  clearTimeout(timer);
  timer = setTimeout(() => reload(), DEBOUNCE_MS);
});
const reload = poll(load, POLL_MS);
for (const list of lists) {
  list.root.addEventListener("click", (event) => {
    const step = event.target.closest("[data-turn]")?.dataset.turn;
    if (step === "back") list.cursors.pop();
    else if (step && list.page.next && list.cursors.at(-1) !== list.page.next) list.cursors.push(list.page.next);
    if (step) reload();
  });
}
setInterval(refresh, 1000);
