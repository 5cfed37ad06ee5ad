// The columns of the tables of plans, on the Calendar page and in the admin.

import { pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { isMaintenance, planPurpose, planState, planUrl } from "./plans.js";
import { formatMoment, localSentence } from "./times.js";

const moment = (time) => h("time", { datetime: new Date(time).toISOString() }, formatMoment(time));

export const PLAN_COLUMNS = [
  ["Name", (plan) => h("a", { href: planUrl(plan.kind, plan.name), "data-show": plan.key }, plan.name)],
  ["State", (plan) => pill(planState(plan))],
  ["What", planPurpose],
  ["From", (plan) => moment(plan.from)],
  ["Until", (plan) => moment(isMaintenance(plan) && !plan.finished ? plan.deadline : plan.to)],
  ["Message", (plan) => localSentence(plan.message), "prose"],
];

export const planTexts = (plan) => [plan.name, planState(plan)[0], planPurpose(plan), plan.reason ?? ""];
/** Entries for a table, with the finished plans last. */
export const planEntries = (plans) => plans.toSorted((a, b) => a.finished - b.finished).map((plan) => [plan.key, plan]);
