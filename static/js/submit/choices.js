// What the form's lists offer. They follow the namespace, and never show those of the one before.

import { callApi } from "../lib/api.js";
import { capitalise } from "../lib/format.js";
import { combobox } from "./combobox.js";
import { form } from "./posting.js";

const LOADING = { options: [], note: "Loading…" };
const unavailable = (note) => ({ options: [], note });
let namespaces = LOADING;
let listOf = () => LOADING;
let latest = 0;

function redraw() {
  for (const input of form.querySelectorAll("[role=combobox]")) input.dispatchEvent(new Event("choices"));
}

/** Gives a list to each input under `root` that asks for one. */
export function offerChoices(root) {
  for (const input of root.querySelectorAll("[data-offers]:not([role])")) {
    const { offers } = input.dataset;
    combobox(input, () => (offers === "namespaces" ? namespaces : listOf(offers)));
  }
}

export async function loadNamespaces() {
  namespaces = await callApi("namespaces").catch((error) => unavailable(`${capitalise(error.message)}.`));
  redraw();
}

/** Whether this is a namespace to ask about. Half of a name is not, unless the namespaces could not be listed. */
export const isOffered = (namespace) =>
  namespaces.options.some((each) => each.value === namespace) ||
  (Boolean(namespaces.note) && /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(namespace));

export async function loadChoices(namespace) {
  const request = ++latest;
  const offered = isOffered(namespace);
  listOf = () => (offered ? LOADING : unavailable("Choose a namespace first."));
  redraw();
  if (!offered) return;
  const lists = await callApi(`namespaces/${namespace}/choices`).catch((error) => error);
  if (request !== latest) return;
  listOf = (name) => (lists instanceof Error ? unavailable(`${capitalise(lists.message)}.`) : lists[name]);
  redraw();
}
