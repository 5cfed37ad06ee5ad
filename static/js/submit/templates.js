// A namespace's job templates: the newest as buttons above the form, and all of them in a dialog.

import { callApi, onConfirm } from "../lib/api.js";
import { emptyState, toast } from "../lib/components.js";
import { byId, h, patch } from "../lib/dom.js";
import { capitalise, formatShortDuration } from "../lib/format.js";
import { isOffered } from "./choices.js";

const RECENT = 3;
const dialog = byId("templates");
const { template: nameInput, description: descriptionInput } = dialog.querySelector("form").elements;
let namespace = "";
let templates = [];
let manifest = null; // of the job that Save would keep
let doomed = ""; // the template whose deletion waits for a second press

const named = (name) => templates.find((each) => each.name === name);
const showError = (error) => patch(byId("template-error"), error && `${capitalise(error.message)}.`);

function row({ name, description, savedBy, savedAt }) {
  const age = formatShortDuration(Math.max(60, (Date.now() - Date.parse(savedAt)) / 1000)).replace(/(\D) \d.*/, "$1");
  const button = (action, text, label) =>
    h("button.btn", { type: "button", [`data-${action}`]: name, "aria-label": label }, text);
  return h(
    "li",
    { key: name },
    h("div", h("b", name), description && h("span", description), h("small.muted", `${savedBy}, ${age} ago`)),
    button("template", "Use", `Use ${name}`),
    doomed === name ? button("delete", "Delete for everybody") : button("delete", "Delete", `Delete ${name}`),
  );
}

export function drawTemplates() {
  const recent = templates.toSorted((a, b) => b.savedAt.localeCompare(a.savedAt)).slice(0, RECENT);
  const chips = recent.map(({ name, description }) =>
    h("button", { type: "button", "data-template": name, title: description || null }, name),
  );
  patch(byId("recent-templates"), chips.length > 0 && [h("span.muted", "Start from"), chips]);
  patch(byId("templates-title"), `Templates of ${namespace || "a namespace"}`);
  const none = emptyState("No templates yet", "Save this job as one, and your team can start from it.");
  patch(byId("template-list"), templates.length ? h("ul", templates.map(row)) : none);
  const name = nameInput.value.trim();
  patch(byId("template-save"), named(name) ? `Replace ${name}` : "Save");
}

export async function loadTemplates(wanted) {
  if (wanted !== namespace) templates = [];
  namespace = wanted;
  drawTemplates();
  if (!isOffered(wanted)) return;
  const answer = await callApi(`templates?namespace=${wanted}`).catch((error) => error);
  if (wanted !== namespace) return;
  if (answer instanceof Error) return showError(answer);
  templates = answer.templates;
  drawTemplates();
}

/** `job` is the manifest of what is typed, or null if that cannot be read. `from` is the template it started from. */
export function openTemplates(job, from) {
  manifest = job;
  doomed = "";
  nameInput.value = named(from) ? from : "";
  descriptionInput.value = named(from)?.description ?? "";
  byId("template-save").disabled = !job;
  showError(!job && { message: "this job cannot be saved while it is empty or has a mistake" });
  drawTemplates();
  dialog.showModal();
}

async function save(key) {
  const name = nameInput.value.trim();
  const description = descriptionInput.value.trim();
  const old = named(name);
  try {
    const body = old ? { version: old.version, description: description || null } : { namespace, name, description };
    const outcome = await callApi(old ? `templates/${namespace}/${name}` : "templates", { ...body, manifest }, key);
    return { message: capitalise(outcome.message) };
  } finally {
    loadTemplates(namespace);
  }
}

async function remove(name) {
  if (doomed !== name) {
    doomed = name;
    return drawTemplates();
  }
  doomed = "";
  try {
    const { message } = await callApi(`templates/${namespace}/${name}/delete`, { version: named(name).version });
    toast(`${capitalise(message)}.`);
  } catch (error) {
    showError(error);
  }
  await loadTemplates(namespace);
  nameInput.focus();
}

/** `use(namespace, name)` is called when a template is chosen. */
export function startTemplates(use) {
  onConfirm(dialog, byId("template-save"), save, showError);
  nameInput.addEventListener("input", drawTemplates);
  document.addEventListener("click", (event) => {
    const { template, delete: unwanted } = event.target.dataset;
    if (unwanted && event.detail < 2) remove(unwanted);
    if (!template) return;
    dialog.close();
    use(namespace, template);
  });
}
