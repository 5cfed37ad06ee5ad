// The jobs that a job runs after, each with its state. Those that keep it from ever starting come first.

import { jobUrl, pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { runUrl } from "./history.js";
import { jobStateKey, stateLabel } from "./labels.js";

const BROKEN = ["Failed", "Cancelled", "Unknown", "Missing"];
const rank = ({ state }) => (BROKEN.includes(state) ? 0 : state === "Succeeded" ? 2 : 1);

/** What leads the page of a job whose dependency has failed or is missing. */
export function blockedPanel(job) {
  if (jobStateKey(job) !== "blocked") return null;
  const remedy = job.explanation?.remedy;
  return h(
    "section.panel.cause.bad",
    { key: "blocked" },
    h("h2", "It cannot start"),
    h("p.cause-message", capitalise(job.message)),
    remedy && h("p.muted", `Remedy: ${remedy}.`),
  );
}

export function dependenciesPanel(job) {
  if (!job.after?.length) return null;
  // Only the history has their states, so a page of the past shows their names alone.
  const dependencies = job.dependencies ?? job.after.map((name) => ({ name }));
  const entry = ({ name, uid, state }) => {
    const key = `${job.namespace}/${name}`;
    return h(
      "li",
      { key },
      h("a", { href: uid ? runUrl(key, uid) : jobUrl(key) }, name),
      state && pill(stateLabel(state)),
    );
  };
  return [h("h2", "Runs after"), h("ul.dependencies", dependencies.toSorted((a, b) => rank(a) - rank(b)).map(entry))];
}
