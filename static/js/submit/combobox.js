// An input with a list of choices under it, as in ARIA's editable combobox. Any other text can still be typed.

import { h, patch } from "../lib/dom.js";

const MOST_SHOWN = 100;
let made = 0;

/**
 * Gives the input its list. `choices()` returns `{options: [{value, label, detail}], note}`. An input with `data-many`
 * holds several names, and a choice completes the last.
 */
export function combobox(input, choices) {
  const id = `choices-${++made}`;
  const list = h("div", { id, role: "listbox", "aria-label": "Choices" });
  const note = h("p.muted", { id: `${id}-note`, role: "status" });
  const popup = h("div.popup", { hidden: true, tabindex: -1 }, list, note);
  const many = "many" in input.dataset;
  let shown = [];
  let active = -1;
  let typing = false; // only then does the text narrow the list

  const words = () => input.value.split(/[\s,]+/);
  const lastWord = () => (many ? words().at(-1) : input.value.trim());

  function draw() {
    const { options, note: why } = choices();
    // The style sheet lays this over a value that would mean nothing to a person, such as a digest.
    input.parentNode.dataset.label = options.find((each) => each.value === input.value)?.label ?? "";
    if (popup.hidden) return;
    const wanted = typing ? lastWord().toLowerCase() : "";
    const matches = (each) => `${each.value} ${each.label ?? ""}`.toLowerCase().includes(wanted);
    shown = options.filter((each) => matches(each) && !(many && words().includes(each.value))).slice(0, MOST_SHOWN);
    if (typing && shown.length === 1 && shown[0].value === input.value) shown = [];
    active = Math.min(active, shown.length - 1);
    const items = shown.map(({ value, label, detail }, index) =>
      h(
        "div",
        {
          id: `${id}-${index}`,
          role: "option",
          "aria-selected": String(index === active),
          class: value === input.value && "chosen",
        },
        h("span", label || value),
        h("small", detail),
      ),
    );
    patch(list, items);
    patch(note, why || (!shown.length && !typing && "There is nothing to choose from here. Type it instead."));
    popup.classList.toggle("empty", !shown.length && !note.hasChildNodes());
    if (active < 0) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", `${id}-${active}`);
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function show(open) {
    popup.hidden = !open;
    input.ariaExpanded = open;
    active = -1;
    input.removeAttribute("aria-activedescendant");
    draw();
  }

  function choose({ value }) {
    const before = many ? words().slice(0, typing ? -1 : undefined) : [];
    input.value = [...before.filter(Boolean), value].join(", ");
    input.dispatchEvent(new Event("input", { bubbles: true }));
    typing = false;
    show(false);
  }

  input.addEventListener("click", () => {
    typing = false;
    show(popup.hidden);
  });
  input.addEventListener("input", () => {
    typing = true;
    show(true);
  });
  input.addEventListener("blur", () => show(false));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      if (popup.hidden) {
        typing = false;
        show(true);
      }
      active = active < 0 && step < 0 ? shown.length - 1 : (active + step + shown.length) % (shown.length || 1);
      draw();
    } else if (event.key === "Enter" && active >= 0) choose(shown[active]);
    else if (event.key === "Escape" && !popup.hidden) show(false);
    else return;
    event.preventDefault();
  });
  input.addEventListener("choices", draw);
  popup.addEventListener("mousedown", (event) => event.preventDefault()); // the input keeps the focus
  list.addEventListener("click", (event) => {
    const item = event.target.closest("[role=option]");
    if (item) choose(shown[[...list.children].indexOf(item)]);
  });

  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: false });
  input.setAttribute("aria-controls", id);
  input.after(popup);
  draw();
}
