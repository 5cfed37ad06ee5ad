// The client of the JSON API, and the dialog that previews and confirms every action.

import { isRewound } from "../rewind/clock.js";
import { toast } from "./components.js";
import { byId, h, patch } from "./dom.js";
import { redirectToLogin } from "./feed.js";
import { onFilterChange } from "./filters.js";

const DEBOUNCE_MS = 200;
const EFFECTS_CHANGED =
  "Nothing was done, because the effects have changed since they were shown. The list has the new ones.";
let latestPreview = 0; // numbers the preview requests, so that the response to an earlier one is ignored

/**
 * Sends a GET, or a POST if there is a `body`. `key` is the POST's Idempotency-Key. A failure throws an Error that
 * carries the response's `fields` and `preview`.
 */
export async function callApi(path, body, key) {
  if (body && isRewound()) throw new Error("this page shows the past; go live to act");
  const token = document.querySelector("[name=csrfmiddlewaretoken]").value;
  const headers = { "Content-Type": "application/json", "X-CSRFToken": token, ...(key && { "Idempotency-Key": key }) };
  const post = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`/api/v1/${path}`, post).catch(() => {
    throw new Error("cannot reach the console's server");
  });
  if (response.status === 401) redirectToLogin();
  const data = await response.json().catch(() => ({ error: response.statusText }));
  if (response.ok) return data;
  // Only the action's own refusal has `fields`. After another failure, such as a proxy's, the action may have run.
  throw Object.assign(new Error(data.error), { fields: data.fields, preview: data.preview });
}

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Calls `send(idempotencyKey)` when the dialog's `button` submits it. The dialog closes on success. On failure it stays
 * open and `fail` gets the error, or a toast shows the error if the user has closed the dialog meanwhile. The key
 * changes only once the outcome is known, so that a retry cannot act twice.
 */
export function onConfirm(dialog, button, send, fail) {
  let key = newKey();
  dialog.querySelector("form").onsubmit = async (event) => {
    if (event.submitter !== button) return;
    event.preventDefault();
    button.disabled = true;
    let stillOpen = true;
    const onClose = () => {
      stillOpen = false;
    };
    dialog.addEventListener("close", onClose);
    const outcome = await send(key).catch((error) => error);
    dialog.removeEventListener("close", onClose);
    const failed = outcome instanceof Error;
    if (!failed || outcome.fields) key = newKey();
    if (stillOpen) button.disabled = false;
    if (stillOpen && failed) return fail(outcome);
    if (stillOpen) dialog.close();
    toast(`${outcome.message}.`, failed ? "error" : "success");
  };
}

/**
 * The list of effects in the dialog with this id. `load` fetches a preview, and the confirm button is enabled only if
 * that preview would change something.
 */
export function previewPanel(id, reword = (sentence) => sentence) {
  const list = byId(`${id}-effects`);
  const errorText = byId(`${id}-error`);
  const button = byId(`${id}-confirm`);
  const panel = { digest: "", load, fail };
  function show({ effects, acts, digest }) {
    const items = effects.map((effect) => h("li", reword(effect)));
    patch(list, items, !acts && h("li", h("b", "This would change nothing.")));
    panel.digest = digest;
    button.disabled = !acts;
  }
  function fail(error) {
    if (error.preview) show(error.preview);
    patch(errorText, error.preview ? EFFECTS_CHANGED : reword(error.message));
  }
  async function load(path, query) {
    const request = ++latestPreview;
    patch(list, h("li", "Loading the preview…"));
    patch(errorText);
    button.disabled = true;
    const response = await callApi(`${path}?${new URLSearchParams(query)}`).catch((error) => error);
    if (request === latestPreview) (response instanceof Error ? fail : show)(response);
  }
  return panel;
}

/** A `choice` for `confirmAction` from a list of [label, values]. */
export function selectChoice(label, options) {
  const select = h(
    "select",
    { id: "dialog-select" },
    options.map(([text]) => h("option", text)),
  );
  return {
    field: h("div.field", h("label", { for: select.id }, label), select),
    values: () => options[select.selectedIndex][1],
  };
}

/**
 * Opens the dialog that previews an action, asks for a reason and sends it. The feeds then bring the result. `query` is
 * the preview's, and `done` is given the outcome of a success. A `choice` has a `field` to show, and `values()` that
 * are added to both the query and the body. `reword` changes each sentence that is shown.
 */
export async function confirmAction({ title, action, target, path, body = {}, ...options }) {
  const { preview = `previews/${action}`, query = { target }, done, choice, reword } = options;
  const dialog = byId("dialog");
  const button = byId("dialog-confirm");
  const effects = previewPanel("dialog", reword);
  const form = dialog.querySelector("form");
  const send = async (key) => {
    const confirmation = { reason: form.elements.reason.value, digest: effects.digest };
    const outcome = await callApi(path, { ...body, ...choice?.values(), ...confirmation }, key);
    done?.(outcome);
    return outcome;
  };
  const load = () => effects.load(preview, { ...query, ...choice?.values() });
  form.reset();
  Object.assign(byId("dialog-choice"), { hidden: !choice, onchange: load }).replaceChildren(choice?.field ?? "");
  patch(byId("dialog-title"), title);
  patch(button, title);
  onConfirm(dialog, button, send, effects.fail);
  const loading = load();
  dialog.showModal();
  await loading;
}

/**
 * Sends an explorer's form to `explore/MODEL`, at once and after each edit, and passes the result to `show`. Returns a
 * function that sends the form without waiting.
 */
export function bindExplorer(model, show) {
  const form = byId("question");
  let timer = 0;
  let latestRequest = 0;
  async function submit() {
    clearTimeout(timer);
    const request = ++latestRequest;
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
    const response = await callApi(`explore/${model}?${query}`).catch((error) => error);
    if (request !== latestRequest) return;
    const cause = response instanceof Error ? response.message : "";
    const invalid = (cause && response.fields?.map((each) => each.field)) || [];
    patch(byId("question-error"), cause);
    byId("explorer").classList.toggle("refused", Boolean(cause));
    for (const input of form.elements) input.ariaInvalid = invalid.includes(input.name);
    if (!cause) show(response);
  }
  onFilterChange(() => {
    clearTimeout(timer);
    timer = setTimeout(submit, DEBOUNCE_MS);
  });
  submit();
  return submit;
}
