// The dialog that keeps a job from its queue's idle policy. Its preview follows the time that is typed.

import { callApi, onConfirm, previewPanel } from "../lib/api.js";
import { byId, patch } from "../lib/dom.js";
import { shortName } from "../lib/format.js";

const DEBOUNCE_MS = 250;

export function openKeepDialog(key, uid) {
  const dialog = byId("keep-dialog");
  const form = dialog.querySelector("form");
  const { duration, reason } = form.elements;
  const button = byId("keep-confirm");
  const effects = previewPanel("keep");
  const path = `jobs/${key}/keep`;
  const asked = () => ({ uid, duration: duration.value.trim() });
  const load = async () => {
    await effects.load(path, asked());
    if (byId("keep-error").textContent) patch(byId("keep-effects"));
  };
  let timer = 0;
  form.reset();
  patch(byId("keep-title"), `Keep ${shortName(key)}`);
  duration.oninput = () => {
    button.disabled = true;
    clearTimeout(timer);
    timer = setTimeout(load, DEBOUNCE_MS);
  };
  const send = (once) => callApi(path, { ...asked(), reason: reason.value, digest: effects.digest }, once);
  onConfirm(dialog, button, send, effects.fail);
  load();
  dialog.showModal();
}
