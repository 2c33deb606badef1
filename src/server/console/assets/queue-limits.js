// A queue's limits: those that the server says it has reached, and those that its bar does not show.

import { h } from "./dom.js";
import { amount, counted, number } from "./format.js";

/** @param {QueueRow} row */
export function limitMark({ reached, open, limited_below }) {
  if (reached.length > 0) return h("span.badge.reached", {}, "at a limit");
  return open === false && limited_below > 0 && h("span.badge", {}, `${number(limited_below)} at a limit`);
}

/** The maximum of `resource` has a column of its own. @param {QueueRow} row @param {Resource} resource @param {Context} context */
export function limitLines({ queue, reached, more_reached }, resource, context) {
  const { [resource.name]: _, ...others } = queue.max;
  const own = bounds({ max: others, max_apps: queue.max_apps, budget: null }, context);
  const ofPeople = queue.limits.map((limit) => `${people(limit)}: ${bounds(limit, context)}`);
  const all = [own, ...ofPeople].filter(Boolean);
  const more = more_reached > 0 ? [`and ${number(more_reached)} more`] : [];
  return [
    reached.length > 0 && h("p.limits.reached", {}, `Reached: ${[...reached, ...more].join("; ")}`),
    all.length > 0 && h("p.limits.muted", {}, `Limits: ${all.join("; ")}`),
  ];
}

/** @param {Limit} limit */
function people({ users, groups }) {
  /** @param {string} kind @param {string[]} names */
  const named = (kind, names) => {
    if (names.length > 3) return [`each of ${counted(names.length, kind)}`];
    return names.map((name) => (name === "*" ? `each ${kind}` : `${kind} ${name}`));
  };
  return [...named("user", users), ...named("group", groups)].join(", ");
}

/** @param {Pick<Limit, "max" | "max_apps" | "budget">} limit @param {Context} context */
function bounds({ max, max_apps, budget }, context) {
  const amounts = Object.entries(max).map(([name, most]) => {
    // Slots are the one resource that the context leaves out.
    const resource = context.resources.find((each) => each.name === name) ?? { name, kind: "count" };
    return `${name} ${amount(most, resource)}`;
  });
  const hours = Object.entries(budget?.hours ?? {}).map(
    ([name, most]) => `${number(most)} h of ${name} a ${budget?.period}`,
  );
  return [...(max_apps === null ? [] : [counted(max_apps, "app")]), ...amounts, ...hours].join(", ");
}
