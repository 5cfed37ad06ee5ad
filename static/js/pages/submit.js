// The submit page. The console draws the job as a form or as YAML, and this script swaps one for the other in place.

import { toast } from "../lib/components.js";
import { byId, h, patch } from "../lib/dom.js";
import { capitalise } from "../lib/format.js";
import { loadChoices, loadNamespaces, offerChoices } from "../submit/choices.js";
import { addRow, describeInputs, insertIndex, removeRow } from "../submit/inputs.js";
import { form, postForm } from "../submit/posting.js";
import { previewSoon, startPreviews } from "../submit/preview.js";
import { drawTemplates, loadTemplates, openTemplates, startTemplates } from "../submit/templates.js";

const namespacesLoaded = loadNamespaces();
let namespace = null;
let startedFrom = ""; // a template's name
let beforeTemplate = null; // the editor as it was, for Undo

const currentView = () => byId("editor").dataset.view;

async function followNamespace(typed = form.elements.namespace?.value.trim() ?? namespace ?? form.dataset.home) {
  if (typed === namespace) return;
  namespace = typed;
  await namespacesLoaded;
  if (typed === namespace) await Promise.all([loadChoices(typed), loadTemplates(typed)]);
  describeInputs();
}

function refresh() {
  offerChoices(form);
  describeInputs();
  drawTemplates();
  followNamespace();
}

function onEdit() {
  describeInputs();
  followNamespace();
  previewSoon();
  byId("question")?.remove(); // it was about the job as it was
}

function replaceEditor(editor) {
  byId("editor").replaceWith(editor);
  refresh();
  onEdit();
}

function focusMistake() {
  const error = form.querySelector(".field .error-text");
  (error?.closest(".field").querySelector("input, select, textarea") ?? byId("failure"))?.focus();
}

/** Asks the console to draw the job again. The editor takes no input meanwhile, since that would be lost. */
async function redrawn(asked) {
  const old = byId("editor");
  const focused = document.activeElement;
  old.inert = true;
  const answer = await postForm(form.dataset.editor, asked).catch((error) => ({ error: error.message }));
  old.inert = false;
  focused.focus();
  if (answer.error) {
    toast(`${capitalise(answer.error)}.`, "error");
    return {};
  }
  const parsed = new DOMParser().parseFromString(answer.html, "text/html");
  return { editor: document.adoptNode(parsed.getElementById("editor")), manifest: answer.manifest };
}

async function switchTo(view) {
  if (view === currentView()) return;
  const { editor } = await redrawn({ view });
  if (!editor) return;
  replaceEditor(editor);
  if (currentView() === view) editor.querySelector("[aria-current]").focus();
  else focusMistake();
}

async function useTemplate(owner, name) {
  const { editor } = await redrawn({ view: currentView(), template: `${owner}/${name}` });
  if (!editor) return;
  beforeTemplate = byId("editor");
  startedFrom = name;
  replaceEditor(editor);
  const undo = h("button", { type: "button", id: "undo" }, "Undo");
  patch(byId("editor-notice"), h("p.kept", "Started from the template ", h("b", name), ". ", undo));
  (form.elements.manifest ?? form.elements.name).focus();
}

function undoTemplate() {
  startedFrom = "";
  replaceEditor(beforeTemplate);
  patch(byId("editor-notice"));
  form.querySelector("[data-templates]").focus();
}

async function showTemplates() {
  const { editor, manifest } = await redrawn({ view: currentView() });
  if (!editor) return;
  if (manifest) await followNamespace(manifest.metadata.namespace || form.dataset.home);
  await loadTemplates(namespace);
  openTemplates(manifest, startedFrom);
}

const ACTIONS = {
  "a[data-view]": (link) => switchTo(link.dataset.view),
  "[data-add]": addRow,
  "[data-remove]": removeRow,
  "[data-templates]": showTemplates,
  "#insert-index": insertIndex,
  "#undo": undoTemplate,
  "#unfold": (button) => button.setAttribute("aria-expanded", button.ariaExpanded !== "true"),
};

form.addEventListener("click", (event) => {
  const [, action] = Object.entries(ACTIONS).find(([selector]) => event.target.matches(selector)) ?? [];
  if (!action) return;
  event.preventDefault();
  action(event.target);
});
form.addEventListener("input", onEdit);
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit();
  }
});
startTemplates(useTemplate);
startPreviews();
refresh();
if (byId("failure")) focusMistake();
else (byId("question") ?? form.elements.manifest ?? form.elements.name).focus();
