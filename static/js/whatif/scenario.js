// The form of a scenario. Its inputs start at the period's recorded values, and only those that differ are sent.

import { callApi } from "../lib/api.js";
import { byId, h, patch } from "../lib/dom.js";
import { capitalise, formatNumber, pluralise } from "../lib/format.js";
import { formatPeriod, kindName, POLICIES } from "./labels.js";

const QUOTA = { guaranteed: "Guaranteed", limit: "Limit", weight: "Weight" };
const form = byId("scenario");
let outline = null;
let latest = 0; // numbers the requests for an outline, so that the answer to an earlier one is ignored

const numberIn = (input) => (input.value === "" ? null : Number(input.value));
const rowsOf = (id) => [...byId(id).querySelectorAll("[data-row]")];
const isChanged = (input) => String(numberIn(input) ?? "") !== input.defaultValue;
const asLocal = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

function period() {
  const last = form.elements.last.value;
  if (last) return { last };
  const given = ["from", "to"].filter((end) => byId(end).value);
  return Object.fromEntries(given.map((end) => [end, new Date(byId(end).value).toISOString()]));
}

function changes() {
  const queues = rowsOf("quotas").flatMap((row, at) => {
    const inputs = [...row.querySelectorAll("input")];
    const values = inputs.map((input) => [input.name, numberIn(input)]);
    return inputs.some(isChanged) ? [{ name: outline.queues[at].name, ...Object.fromEntries(values) }] : [];
  });
  const nodes = rowsOf("nodes").flatMap((row, at) => {
    const { model, gpus, count } = outline.nodes[at];
    const add = (numberIn(row.querySelector("input")) ?? count) - count;
    return add ? [{ model, gpus, add }] : [];
  });
  return { policy: form.elements.policy.value, allCheckpoint: byId("all-checkpoint").checked, queues, nodes };
}

/** The body of a request for a replay. */
export const question = () => ({ ...period(), ...changes() });

function numberInput(name, label, value, attributes) {
  const recorded = `Recorded: ${value ?? "none"}`;
  return h("input", { type: "number", name, value: value ?? "", "aria-label": label, title: recorded, ...attributes });
}

function quotaRow(queue) {
  const bounds = {
    guaranteed: { min: 0, required: true },
    limit: { min: 0, placeholder: "none" },
    weight: { min: 1, required: true },
  };
  return h(
    "div.field",
    { "data-row": true },
    h("span.truncated", { title: queue.name }, queue.name),
    Object.entries(QUOTA).map(([name, label]) =>
      numberInput(name, `${label} of ${queue.name}`, queue[name], bounds[name]),
    ),
  );
}

function nodeRow(kind) {
  return h(
    "div.field",
    { "data-row": true },
    h("span.truncated", { title: kindName(kind) }, kindName(kind)),
    h("small"),
    numberInput("count", `Nodes of ${kindName(kind)}`, kind.count, { min: 0, required: true }),
  );
}

/** Draws the outline's rows anew, with these changes typed in. */
function fill({ queues, nodes }) {
  const heading = h(
    "div.headings",
    h("span"),
    Object.values(QUOTA).map((label) => h("span", label)),
  );
  byId("quotas").replaceChildren(heading, ...outline.queues.map(quotaRow));
  byId("nodes").replaceChildren(...outline.nodes.map(nodeRow));
  byId("quota-section").hidden = !outline.queues.length;
  byId("node-section").hidden = !outline.nodes.length;
  for (const [at, row] of rowsOf("quotas").entries()) {
    const change = queues.find(({ name }) => name === outline.queues[at].name);
    for (const input of change ? row.querySelectorAll("input") : []) input.value = change[input.name] ?? "";
  }
  for (const [at, row] of rowsOf("nodes").entries()) {
    const { model, gpus, count } = outline.nodes[at];
    const change = nodes.find((each) => each.model === model && each.gpus === gpus);
    row.querySelector("input").value = Math.max(0, count + (change?.add ?? 0));
  }
  markChanges();
}

function markChanges() {
  for (const input of form.querySelectorAll("[data-row] input")) input.classList.toggle("edited", isChanged(input));
  for (const row of rowsOf("nodes")) {
    const input = row.querySelector("input");
    const add = (numberIn(input) ?? input.defaultValue) - input.defaultValue;
    patch(row.querySelector("small"), add !== 0 && `${add > 0 ? "+" : "−"}${formatNumber(Math.abs(add))}`);
  }
  patch(byId("policy"), POLICIES[form.elements.policy.value]);
}

function describe({ from, to, empty, keptDays }) {
  const text = `${formatPeriod({ from, to })}, in your time zone.`;
  return `${text} ${empty ? "No job was recorded then." : `History is kept for ${pluralise(keptDays, "day")}.`}`;
}

/** Reads the chosen period's queues and nodes. What has been typed stays, unless other changes are given. */
export async function loadOutline(given) {
  const request = ++latest;
  const query = new URLSearchParams(period());
  byId("ends").hidden = Boolean(form.elements.last.value);
  const answer = await callApi(`what-if/period?${query}`).catch((error) => error);
  if (request !== latest) return;
  const failed = answer instanceof Error;
  patch(byId("period"), failed ? `${capitalise(answer.message)}.` : describe(answer));
  byId("export").hidden = failed || answer.empty;
  byId("export").href = `/api/v1/trace?format=zip&${query}`;
  if (failed) return;
  const typed = given ?? changes();
  outline = answer;
  if (form.elements.last.value) showEnds(answer);
  fill(typed);
}

function showEnds({ from, to }) {
  byId("from").value = asLocal(Date.parse(from));
  byId("to").value = asLocal(Date.parse(to));
}

function choose({ policy, allCheckpoint }) {
  form.elements.policy.value = policy;
  byId("all-checkpoint").checked = allCheckpoint;
}

/** Fills the form with what a replay was asked, so that the next can build on it. */
export function showQuestion(replay) {
  form.querySelector("[name=last][value='']").checked = true;
  showEnds(replay);
  choose(replay);
  return loadOutline(replay);
}

form.addEventListener("input", markChanges);
form.addEventListener("change", ({ target }) => {
  if (target.name === "last" || target.type === "datetime-local") loadOutline();
});
byId("undo")?.addEventListener("click", () => {
  choose({ policy: "default", allCheckpoint: false });
  if (outline) fill({ queues: [], nodes: [] });
});
markChanges();
