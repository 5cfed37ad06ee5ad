// The submit form's scheduling preview, which is refreshed as the user types and as the cluster changes.

import { descriptionList, jobLink, pill } from "../lib/components.js";
import { byId, h, patch } from "../lib/dom.js";
import { capitalise, formatNumber, formatShortDuration, pluralise } from "../lib/format.js";
import { pendingDetails, ringDetails, victimOutcome } from "../scheduling/labels.js";
import { form, postForm } from "./posting.js";
import { jobSize } from "./size.js";

const DEBOUNCE_MS = 300;
const REFRESH_MS = 4000;
const NODES_SHOWN = 16;
const DOTS_SHOWN = 8;
const COPIES_TRIED = 256; // the scheduler's preview looks no further into an array
// By the reason for which a job would not join the queue yet.
const HELD = { Suspended: ["Would be suspended", "info"], DependencyUnfinished: ["Would wait for other jobs", "info"] };
const panel = byId("preview");
let timer = 0;
let edits = 0;
let loading = false;

const verdict = (state, ...rest) => [h("div.pills", pill(state)), h("div.particulars", rest)];

function placement(nodes) {
  const byNode = [...Map.groupBy(nodes, (name) => name)];
  const chips = byNode.slice(0, NODES_SHOWN).map(([name, workers]) => {
    const dots = workers.slice(0, DOTS_SHOWN).map(() => h("span.swatch"));
    return h("span.chip", { key: name, title: pluralise(workers.length, "worker") }, dots, h("span.truncated", name));
  });
  const rest = byNode.length - chips.length;
  return h("div.chips", chips, rest > 0 && h("span.muted", `and ${formatNumber(rest)} more`));
}

function startLabel({ copies }, size) {
  if (!copies) return "Would start now";
  const more = copies === COPIES_TRIED && copies < Math.min(size.copies, size.parallelism ?? Infinity);
  return `${copies}${more ? " or more" : ""} would start now`;
}

const queueDetails = ({ queue, timeLimitSeconds }) => [
  ["Queue", queue],
  ["Time limit", timeLimitSeconds && formatShortDuration(timeLimitSeconds)],
];

function describePreview({ preview, size, warnings, problems, unknown }) {
  if (unknown) return verdict(["No preview", "plain"], h("p.muted", `${capitalise(unknown)}.`));
  if (problems)
    return verdict(
      ["Not valid yet", "plain"],
      problems.map((problem) => h("p.muted", problem)),
    );
  if (warnings.length)
    return verdict(
      ["Could not start", "bad"],
      warnings.map((warning) => h("p.muted", `${capitalise(warning)}.`)),
    );
  const { starts, position, victims, where, nodes, ring, details } = preview;
  const takeOver = details.find((effect) => effect.kind === "take-over");
  if (HELD[preview.reason]) return verdict(HELD[preview.reason], h("p.muted", `${capitalise(preview.message)}.`));
  if (!starts)
    return verdict(
      position ? ["Would wait", "warn"] : ["Cannot run", "bad"],
      descriptionList([...pendingDetails(preview), ...queueDetails(preview)]),
    );
  const losses = victims.map((victim) => [jobLink(victim.id), h("small.muted", victimOutcome(victim))]);
  return verdict(
    victims.length
      ? [`Would preempt ${pluralise(victims.length, "gang")}`, "warn"]
      : [startLabel(preview, size), "good"],
    descriptionList([
      [size.copies ? "The first on" : "On", [where !== nodes[0] && h("b", where), placement(nodes)]],
      ["Victims", losses.length > 0 && losses],
      ["Checkpoint", takeOver && `Takes over ${takeOver.subject}, and can resume from it`],
      ...queueDetails(preview),
      ...ringDetails(ring),
    ]),
  );
}

async function fetchPreview() {
  if (form.elements.manifest?.value.trim() === "")
    return h("p.muted", "Paste a manifest to see what would become of it.");
  const answer = await postForm(form.dataset.preview).catch((error) => ({ unknown: error.message }));
  return [
    answer.size && jobSize(answer.size, answer.warnings.length ? 0 : answer.preview.copies),
    describePreview(answer),
  ];
}

/** Refreshes the preview, one request at a time. A response is ignored if the form has changed since the request. */
async function refreshPreview() {
  if (loading) return;
  const editsAtStart = edits;
  const began = performance.now();
  loading = true;
  const content = document.hidden ? null : await fetchPreview();
  loading = false;
  if (content && editsAtStart === edits) {
    patch(panel, content);
    panel.ariaBusy = "false";
  }
  // A preview costs the worker more on a large cluster, so an idle form refreshes less often when previews are slow.
  schedulePreview(editsAtStart === edits ? Math.max(REFRESH_MS, 20 * (performance.now() - began)) : 0);
}

function schedulePreview(ms) {
  clearTimeout(timer);
  timer = setTimeout(refreshPreview, ms);
}

export function previewSoon() {
  edits += 1;
  panel.ariaBusy = "true";
  schedulePreview(DEBOUNCE_MS);
}

export function startPreviews() {
  document.addEventListener("visibilitychange", () => schedulePreview(0));
  refreshPreview();
}
