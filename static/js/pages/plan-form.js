// The form of a maintenance or a reservation, whose preview is made again as the user types.

import { formatMoment, formatOffset, localInput, localSentence, localTimes, ZONE } from "../calendar/times.js";
import { byId, h, patch } from "../lib/dom.js";
import { redirectToLogin } from "../lib/feed.js";

const DEBOUNCE_MS = 400;
const form = byId("plan");
const { elements } = form;
const timeInputs = [...form.querySelectorAll("[data-time]")];
const edited = new Set(); // the names of fields that the user has been in. Only those are called missing
let timer = 0;
let edits = 0;

/** A new form takes the browser's zone, and shows the stored times in it. */
function useLocalZone() {
  if (elements.zone.value) return;
  elements.zone.value = ZONE;
  for (const input of timeInputs) if (/^\d{4}-.*T/.test(input.value)) input.value = localInput(input.value);
}

/** A button beside a time that opens the browser's picker. */
function addPicker(input) {
  const picker = h("input", { type: "datetime-local", tabindex: -1, "aria-hidden": "true" });
  const button = h(
    "button.btn",
    { type: "button", "aria-label": `Pick a date for ${input.labels[0].firstChild.data}` },
    "Pick",
  );
  const wrapper = h("div.time-input");
  input.replaceWith(wrapper);
  wrapper.append(input, picker, button);
  wrapper.after(h("small.read-as", { id: `${input.id}_read` }));
  button.addEventListener("click", () => {
    picker.value = input.value.match(/^\d{4}-\d\d-\d\d \d\d:\d\d/)?.[0].replace(" ", "T") ?? "";
    picker.showPicker();
  });
  picker.addEventListener("input", () => {
    input.value = picker.value.replace("T", " ");
  });
}

function showFieldsOfAction() {
  for (const input of form.querySelectorAll("[data-action]")) {
    input.disabled = input.closest(".field").hidden = input.dataset.action !== elements.namedItem("action").value;
  }
}

function showErrors(errors) {
  for (const field of form.querySelectorAll(".fields .field")) {
    const input = field.querySelector("[name]");
    const messages = input.value || edited.has(input.name) ? (errors[input.name] ?? []) : [];
    const list = byId(`${input.id}_error`) ?? field.appendChild(h("div", { id: `${input.id}_error` }));
    patch(
      list,
      messages.map((message) => h("p.error-text", localSentence(message))),
    );
    input.ariaInvalid = messages.length > 0;
    input.setAttribute("aria-describedby", `${list.id} ${input.id}_helptext`);
  }
}

/** A conflict reads "what is lacking: a cause; another cause", and its causes are easier to take in as a list. */
function problemWithCauses(problem) {
  const [, lack = problem, causes] = problem.match(/^(.*?): (.*; .*)$/) ?? [];
  const items = causes?.split("; ").map((cause) => h("li", localSentence(cause)));
  return [h("p.error-text", localSentence(lack)), items && h("ul.effects", items)];
}

function show({ effects = [], acts = false, digest = "", now = "", errors = {}, problems = [], times = {} }) {
  const labels = Object.keys(errors).map((name) => elements.namedItem(name).labels?.[0].firstChild.data.trim() ?? name);
  showErrors(errors);
  for (const input of timeInputs) {
    const time = times[input.name];
    patch(
      byId(`${input.id}_read`),
      time && `${formatMoment(time).replace(/ \(.*/, "")} on your clock (${formatOffset(time)})`,
    );
  }
  patch(
    byId("preview"),
    problems.map(problemWithCauses),
    labels.length > 0 && h("p.muted", `Fill in or correct: ${labels.join(", ")}.`),
    effects.length > 0 &&
      h(
        "ul.effects",
        effects.map((effect) => h("li", localTimes(effect))),
        !acts && h("li", h("b", "This would change nothing.")),
      ),
  );
  elements.shown.value = digest;
  elements.now.value = now;
  byId("preview").ariaBusy = "false";
  byId("confirm").disabled = !acts;
}

async function loadPreview() {
  const editsAtStart = edits;
  const body = new URLSearchParams(new FormData(form));
  body.delete("once"); // the idempotency key is only for the real submission
  body.set("preview", "true");
  const response = await fetch(location.pathname, { method: "POST", body }).catch(() => null);
  if (response?.redirected) return redirectToLogin();
  const cause = response ? `the console answered ${response.status}` : "cannot reach the console's server";
  const answer = response?.ok
    ? await response.json()
    : { problems: [`No preview: ${cause}. Edit a field to try again.`] };
  if (editsAtStart === edits) show(answer);
}

form.addEventListener("input", ({ target }) => {
  if (target === elements.reason) return;
  edits += 1;
  edited.add(target.name);
  showFieldsOfAction();
  byId("confirm").disabled = true;
  byId("preview").ariaBusy = "true";
  clearTimeout(timer);
  timer = setTimeout(loadPreview, DEBOUNCE_MS);
});
useLocalZone();
timeInputs.forEach(addPicker);
showFieldsOfAction();
if (!form.dataset.bound) loadPreview();
