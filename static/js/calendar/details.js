// The panel of one plan: a maintenance with each node's turn, or a reservation with its nodes and their use.

import { repairUrl } from "../health/labels.js";
import { jobLink, nodeLink, nodeUrl, pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { byName, formatNumber, formatShortDuration, pluralise } from "../lib/format.js";
import { table } from "../lib/table.js";
import { formatEstimate, modelledTag } from "../scheduling/labels.js";
import { Axis } from "./axis.js";
import { planButtons, turnButtons } from "./controls.js";
import { countNodes, isMaintenance, OUT_STATES, planMeter, planPurpose, planState, turnState } from "./plans.js";
import { bar } from "./timeline.js";
import { formatMoment, formatNear, localSentence } from "./times.js";

const parse = (timestamp) => timestamp && Date.parse(timestamp);
const roughly = (ms) => formatShortDuration(ms < 60_000 ? ms / 1000 : 60 * Math.round(ms / 60_000));
const formatHours = (hours) => formatNumber(hours < 10 ? Math.round(hours * 10) / 10 : Math.round(hours));

const figure = (title, value, rest, ...below) =>
  h("div.tile", h("h3", title), h("p.muted", h("b", value), rest && ` ${rest}`), below);
const footnote = (text, tone) => h("small", { class: tone ?? "muted" }, text);
const modelled = (title) => [title, modelledTag()];

function endFigure(plan, now) {
  const deadline = Date.parse(plan.deadline);
  const end = parse(plan.finished ? plan.finishedAt : plan.expectedEnd);
  const title = plan.finished ? "Ended" : modelled("Expected end");
  const due = `the deadline, ${formatNear(deadline, now)}`;
  if (!end)
    return figure(
      title,
      "Unknown",
      "",
      footnote(`The deadline is ${formatNear(deadline, now)}`, plan.late ? "bad" : null),
    );
  const late = end > deadline;
  return figure(
    title,
    formatNear(end, now),
    "",
    footnote(`${roughly(Math.abs(deadline - end))} ${late ? "after" : "before"} ${due}`, late ? "bad" : null),
  );
}

function maintenanceFigures(plan, now) {
  const counts = [
    ["out", OUT_STATES.filter((state) => state !== "Failed")],
    ["failed", ["Failed"]],
    ["to go", ["Waiting"]],
    ["skipped", ["Skipped"]],
  ].flatMap(([word, states]) =>
    countNodes(plan, states) ? [`${formatNumber(countNodes(plan, states))} ${word}`] : [],
  );
  const stopped = plan.displaced.length
    ? h(
        "small.muted",
        "Stopped ",
        plan.displaced.toReversed().flatMap((key, index) => [index > 0 && ", ", jobLink(key)]),
      )
    : footnote("No job has been stopped");
  return [
    figure(
      "Nodes",
      formatNumber(countNodes(plan, ["Done"])),
      `of ${formatNumber(countNodes(plan))} done`,
      planMeter(plan),
      footnote(counts.join(" · ")),
    ),
    endFigure(plan, now),
    figure(
      modelled(plan.finished ? "Cost" : "Cost so far"),
      formatHours(plan.lostGpuHours),
      "GPU-hours of work lost, at most",
      stopped,
    ),
    !plan.finished &&
      figure(
        modelled("Still to come"),
        formatHours(plan.expectedGpuHours),
        "GPU-hours lost or idle",
        footnote("Beyond the nodes' own time out"),
      ),
  ];
}

/** When a node went out and came back, or is expected to. A time that is not known is null. */
function turnTimes(turn, now) {
  const waits = turn.state === "Waiting";
  const out = waits ? turn.expectedOutAt && Math.max(now, parse(turn.expectedOutAt)) : parse(turn.outAt);
  const pending = waits || OUT_STATES.includes(turn.state);
  const back = pending ? turn.expectedBackAt && Math.max(now, parse(turn.expectedBackAt)) : parse(turn.backAt);
  return { waits, pending, out, back };
}

function turnTrack(axis, turn, now) {
  const { waits, pending, out, back } = turnTimes(turn, now);
  return h(
    "span.row-track",
    { class: turnState(turn)[1], "aria-hidden": "true" },
    waits && out && bar(axis, "waiting", now, out),
    pending && out && back && bar(axis, "expected", waits ? out : now, back),
    !waits && out && (pending || back) && bar(axis, "solid", out, pending ? now : back),
    axis.has(now) && h("span.now-line", { style: axis.place(now) }),
  );
}

function turnWhen(turn, now) {
  const { waits, pending, out, back } = turnTimes(turn, now);
  const soon = (time) =>
    time - now < 3_600_000 ? formatEstimate((time - now) / 1000) : `about ${formatNear(time, now)}`;
  if (!out) return "";
  if (waits) return `Out ${soon(out)}`;
  return pending ? `Out for ${roughly(now - out)}` : back && `Took ${formatShortDuration((back - out) / 1000)}`;
}

function turnNote({ state, job, repair, ...turn }) {
  const message = localSentence(turn.message);
  const link =
    state === "Failed" && repair ? h("a", { href: repairUrl(repair) }, "View its steps") : job && jobLink(job);
  const named = job && state !== "Failed" && message.includes(link.textContent);
  if (!named) return [message, link && [" ", link]];
  const [before, ...after] = message.split(link.textContent);
  return [before, link, after.join(link.textContent)];
}

/** The nodes in the order of their turns, on an axis that just spans those. */
function turnTable(plan, now, mayAct) {
  const timed = plan.nodes.map((turn) => [turn, turnTimes(turn, now)]);
  const times = timed.flatMap(([, { out, back }]) => [out, back]).filter(Boolean);
  if (!plan.finished && plan.from <= now) times.push(now);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const margin = (last - first) / 50 + 1000;
  const axis = new Axis(first - margin, last + margin);
  const scale = () =>
    h(
      "span.turn-scale",
      h("span", formatNear(first, now)),
      h("span", "Turns ", !plan.finished && modelledTag()),
      h("span", formatNear(last, first)),
    );
  const columns = [
    ["Node", (turn) => nodeLink(turn.name)],
    ["State", (turn) => pill(turnState(turn, plan.action))],
    last > first && [scale, (turn) => turnTrack(axis, turn, now), "turn-track"],
    ["When", (turn) => turnWhen(turn, now), "turn-when"],
    ["Note", turnNote, "prose"],
    mayAct &&
      !plan.finished &&
      !plan.cancelled && ["Change", (turn) => turnButtons(plan.name, turn.name, turn.state), "turn-buttons"],
  ];
  timed.sort(([a, one], [b, other]) => (one.out ?? Infinity) - (other.out ?? Infinity) || byName(a.name, b.name));
  return table(
    columns.filter(Boolean),
    timed.map(([turn]) => [turn.name, turn]),
  );
}

function reservationFigures(plan, now) {
  const { use, gpus, short, from, to } = plan;
  const distance = (time) => footnote(time > now ? `In ${roughly(time - now)}` : `${roughly(now - time)} ago`);
  const holds = ["Scheduled", "Active"].includes(plan.phase);
  return [
    figure(
      "Holds",
      formatNumber(holds ? gpus - short : 0),
      `of ${pluralise(gpus, "GPU")}`,
      holds && footnote(`On ${pluralise(plan.nodeCount, "node")}`),
    ),
    use &&
      figure(
        "In use",
        formatNumber(use.used),
        `by ${plan.queue}`,
        planMeter(plan),
        footnote(`${formatNumber(use.lent)} lent to others · ${formatNumber(use.free)} free`),
      ),
    figure("From", formatMoment(from), "", distance(from)),
    figure("Until", formatMoment(to), "", distance(to)),
  ];
}

function nodeChips(nodes) {
  const chip = ([name, gpus]) =>
    h("a.chip", { key: name, href: nodeUrl(name) }, name, h("span.muted", pluralise(gpus, "GPU")));
  return h(
    "div.chips",
    Object.entries(nodes)
      .sort(([a], [b]) => byName(a, b))
      .map(chip),
  );
}

export function planDetails(plan, now, mayAct) {
  const [listed, all] = isMaintenance(plan)
    ? [plan.nodes.length, countNodes(plan)]
    : [Object.keys(plan.nodes).length, plan.nodeCount];
  const why = [plan.reason, plan.requestedBy && `by ${plan.requestedBy}`].filter(Boolean).join(" · ");
  const trouble = plan.blocked || plan.conflict;
  return [
    h(
      "div.toolbar",
      h("h2", plan.name),
      pill(planState(plan)),
      h("span", planPurpose(plan)),
      why && h("span.muted", why),
      mayAct && planButtons(plan),
    ),
    plan.message && h("p.muted", localSentence(plan.message)),
    trouble && !plan.message.includes(trouble) && h("p.error-text", localSentence(trouble)),
    h("div.plan-figures", (isMaintenance(plan) ? maintenanceFigures : reservationFigures)(plan, now)),
    listed > 0 && (isMaintenance(plan) ? turnTable(plan, now, mayAct) : nodeChips(plan.nodes)),
    listed < all &&
      h(
        "div",
        { "data-live-only": true },
        h("button.btn", { type: "button", id: "every-node" }, `Show all ${formatNumber(all)} nodes`),
      ),
  ];
}
