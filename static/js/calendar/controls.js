// Operators' buttons for a maintenance, one of its nodes, and a reservation.

import { confirmAction, selectChoice } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isMaintenance } from "./plans.js";
import { localTimes } from "./times.js";

const EXTENSIONS = Object.entries({ "1 hour": "1h", "6 hours": "6h", "1 day": "1d", "1 week": "7d" }).map(
  ([label, duration]) => [label, { duration }],
);

/** `request` holds the arguments of `confirmAction`, whose title also names the button for a screen reader. */
function actionButton(label, request) {
  const attributes = { type: "button", key: label, "aria-label": request.title, "data-ask": JSON.stringify(request) };
  return h("button.btn", attributes, label);
}

/** Lets the buttons under `root` open their dialogs. */
export function bindPlanButtons(root) {
  root.addEventListener("click", ({ target }) => {
    const asked = target.closest("[data-ask]")?.dataset.ask;
    if (!asked) return;
    const { extension, ...request } = JSON.parse(asked);
    confirmAction({ ...request, reword: localTimes, choice: extension && selectChoice(extension, EXTENSIONS) });
  });
}

const group = (buttons) => buttons.some(Boolean) && h("div.buttons", { "data-live-only": true }, buttons);

export function planButtons(plan) {
  const { kind, name, finished } = plan;
  const button = (label, verb = label.toLowerCase()) =>
    actionButton(label, {
      title: `${label} ${name}`,
      action: `${verb}-${kind}`,
      target: name,
      path: `${kind}s/${name}/${verb}`,
    });
  const href = `/admin/dashboard/${isMaintenance(plan) ? kind : "gpureservation"}/${name}/change/`;
  const edit = h("a.btn", { key: "Edit", href, "aria-label": `Edit ${name}` }, "Edit");
  const path = `${kind}s/${name}/extend`;
  const extension = `Put the ${isMaintenance(plan) ? "deadline" : "end"} off by`;
  const extend = actionButton("Extend", { title: `Extend ${name}`, path, preview: path, query: {}, extension });
  if (finished) return group([button("Delete", isMaintenance(plan) ? "delete" : "cancel")]);
  if (!isMaintenance(plan)) return group([plan.phase !== "Refused" && extend, edit, button("Cancel")]);
  const resumable = plan.paused || plan.phase === "Stopped";
  return !plan.cancelled && group([button(resumable ? "Resume" : "Pause"), extend, edit, button("Cancel")]);
}

/** The buttons for the turn of `node`, which is in this state, in the maintenance of that name. */
export function turnButtons(maintenance, node, state) {
  const button = (label, verb) =>
    actionButton(label, {
      title: `${label} ${node}`,
      action: `${verb}-node`,
      target: `${maintenance}/${node}`,
      path: `maintenances/${maintenance}/nodes/${node}/${verb}`,
    });
  const byState = {
    Waiting: [["Skip", "skip"]],
    Held: [["Hand back", "hand-back"]],
    Failed: [
      ["Retry", "retry"],
      ["Release", "release"],
    ],
  };
  return group((byState[state] ?? []).map((each) => button(...each)));
}
