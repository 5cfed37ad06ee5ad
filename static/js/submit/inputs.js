// The form's own conveniences: rows that come and go, the gist of a group that is shut, and the hint about sweeps.

import { byId, h, patch } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { offerChoices } from "./choices.js";
import { form } from "./posting.js";

const edited = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

export function addRow(button) {
  const template = button.closest("fieldset").querySelector("template");
  const row = document.importNode(template.content.firstElementChild, true);
  template.before(row);
  offerChoices(row);
  const first = row.querySelector("input");
  first.focus();
  first.click();
}

export function removeRow(button) {
  const fieldset = button.closest("fieldset");
  button.closest(".attachment").remove();
  fieldset.querySelector("[data-add]").focus();
  edited(fieldset);
}

/** Puts the reference to the copy's index where the cursor last was in the command. */
export function insertIndex(button) {
  const { command } = form.elements;
  const { selectionStart, selectionEnd, value } = command;
  const [start, end] = selectionEnd ? [selectionStart, selectionEnd] : [value.length, value.length];
  const gap = start === value.length && /[^\s=/:'"-]$/.test(value) ? " " : "";
  command.setRangeText(gap + button.textContent, start, end, "end");
  command.focus();
  edited(command);
}

/** A field's value in a few words, or nothing if it is empty. */
function gistOf(field) {
  const label = field.querySelector("label, legend").textContent;
  const controls = [...field.querySelectorAll(".control:first-child > *, .field > .control > *")];
  const filled = controls.filter((each) => (each.type === "checkbox" ? each.checked : each.value?.trim()));
  if (!filled.length) return null;
  const [first] = filled;
  if (first.type === "checkbox") return h("span", h("b", label));
  const words = filled.flatMap((each) => {
    if (each.type === "textarea") return each.value.match(/^\s*[^=\n]+/gm)?.map((name) => name.trim()) ?? [];
    return each.selectedOptions?.[0].text ?? (each.parentNode.dataset.label || each.value.trim());
  });
  return h("span", `${label} `, h("b", words.join(", ")));
}

export function describeInputs() {
  for (const group of form.querySelectorAll(".groups details")) {
    const gist = group.querySelector(".gist");
    const parts = [...group.querySelectorAll(".field")].map(gistOf).filter(Boolean);
    patch(gist, parts.length ? parts : gist.dataset.hint);
  }
  if (!form.elements.copies) return;
  const copies = form.elements.copies.valueAsNumber;
  patch(byId("indexes"), copies > 1 ? `, from 0 to ${formatNumber(copies - 1)}` : ", from 0");
  form.querySelector(".sweep-hint").classList.toggle("applies", copies > 0);
}
