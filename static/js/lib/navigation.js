// The menus of the bars, and the links that come and go with the cluster's optional parts.

import { isRewound } from "../rewind/clock.js";

const EDGE = 8;
const STEPS = { ArrowDown: 1, ArrowUp: -1 };

/** Hides the links to what the cluster lacks. With no row yet, the links stay as the server drew them. */
export function showParts(absent) {
  if (!absent || isRewound()) return;
  for (const link of document.querySelectorAll("[data-needs]")) link.hidden = absent.includes(link.dataset.needs);
  for (const link of document.querySelectorAll("[data-lacks]")) link.hidden = !absent.includes(link.dataset.lacks);
}

/** The browser opens and closes a popover. This puts it under its button, and adds the arrow keys. */
function mountMenu(button) {
  const menu = button.popoverTargetElement;
  menu.addEventListener("beforetoggle", () => {
    const { left, bottom } = button.getBoundingClientRect();
    menu.style.setProperty("--left", `${Math.max(EDGE, left - EDGE)}px`);
    menu.style.setProperty("--top", `${bottom + scrollY}px`);
  });
  const move = (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    if (!menu.matches(":popover-open")) button.click();
    const links = [...menu.querySelectorAll("a:not([hidden])")];
    const step = STEPS[event.key];
    const at = links.indexOf(document.activeElement);
    links.at(at < 0 ? Math.min(step, 0) : (at + step) % links.length)?.focus();
  };
  const leave = ({ relatedTarget }) => {
    if (relatedTarget && relatedTarget !== button && !menu.contains(relatedTarget)) menu.hidePopover();
  };
  for (const element of [button, menu]) {
    element.addEventListener("keydown", move);
    element.addEventListener("focusout", leave);
  }
}

export function mountMenus() {
  for (const button of document.querySelectorAll("nav [popovertarget]")) mountMenu(button);
}
