// What other pages say about maintenance and reservations.

import { pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { formatNumber, pluralise } from "../lib/format.js";
import { pageTime } from "../rewind/clock.js";
import { turnButtons } from "./controls.js";
import { plansOf, planUrl, turnState } from "./plans.js";
import { formatMoment, formatNear, formatPeriod, localSentence } from "./times.js";

const RESERVATIONS_SHOWN = 2; // in a queue's lane

function banner(kind, name, tone, ...content) {
  const link = h("a.end", { href: planUrl(kind, name) }, `View the ${kind}`);
  return h("section.panel.repair-banner", { key: `${kind}/${name}`, class: tone }, content, link);
}

/** A banner for each maintenance and reservation that a row of the `nodes` feed has a part in. */
export function nodePlanBanners({ node, plans }, mayAct) {
  const maintenance = (turn) => {
    const waits = turn.state === "Waiting";
    return banner(
      "maintenance",
      turn.name,
      turnState(turn)[1],
      h(
        "strong",
        waits
          ? `Due for the maintenance ${turn.name} by ${formatMoment(turn.deadline)}`
          : `Out for the maintenance ${turn.name}`,
      ),
      pill(turnState(turn)),
      h("span.muted", localSentence(turn.message)),
      mayAct && turnButtons(turn.name, node, turn.state),
    );
  };
  const reservation = ({ name, queue, gpus, active, start, end }) =>
    banner(
      "reservation",
      name,
      active ? "reserved" : "plain",
      h("strong", `${pluralise(gpus, "GPU")} reserved for ${queue}`),
      h(
        "span.muted",
        active ? `Until ${formatMoment(end)}. Those that it leaves unused are lent` : formatPeriod(start, end),
      ),
    );
  return [plans.maintenances.map(maintenance), plans.reservations.map(reservation)];
}

/** A line on a queue's current and next reservations. `source` is the `calendar` feed. */
export function queueReservations(source, queue) {
  const held = plansOf(source, "reservation").filter(
    (each) => each.queue === queue && ["Scheduled", "Active"].includes(each.phase),
  );
  const link = ({ key, name, phase, gpus, short, from, to }) => {
    const when = phase === "Active" ? `until ${formatNear(to, pageTime())}` : `from ${formatNear(from, pageTime())}`;
    const amount = `${short ? `${formatNumber(gpus - short)} of ` : ""}${pluralise(gpus, "GPU")}`;
    return h(
      "a",
      { key, href: planUrl("reservation", name) },
      pill([`${amount} reserved ${when}`, short ? "bad" : "reserved"]),
    );
  };
  const rest = held.length - RESERVATIONS_SHOWN;
  return (
    held.length > 0 &&
    h(
      "div.pills",
      { key: "reserved" },
      held.slice(0, RESERVATIONS_SHOWN).map(link),
      rest > 0 && h("small.muted", `and ${rest} more`),
    )
  );
}
