// The queue tree, with each queue's guarantee, use, borrowing, limits and budget in one resource.

import { get } from "./api.js";
import { checkbox, chosenResource, partitionSelect, resourceSelect, searchBox, select } from "./controls.js";
import { h } from "./dom.js";
import { amount, counted, number, percent, span } from "./format.js";
import { badge, empty, extent, heading, legend, queueLink, table } from "./parts.js";
import { limitLines, limitMark } from "./queue-limits.js";
import { change } from "./route.js";

/** @type {Page<QueueTree>} */
export const queuesPage = {
  title: "Queues",

  load({ query }, signal) {
    const { partition, resource, search } = query;
    const [busy, limited] = [query.busy && "true", query.limited && "true"];
    const toggled = toggles(query).names.join(",");
    return get(["console", "queues"], { partition, resource, search, busy, limited, toggled }, signal);
  },

  view(tree, route, context) {
    const { query } = route;
    const resource = chosenResource(tree.resource, context);
    return [
      heading("Queues", h("span.muted", {}, counted(tree.queues, "queue"))),
      h(
        "div.filters",
        {},
        searchBox(route, "search", "Search queues"),
        partitionSelect(query.partition ?? tree.partition, context, false),
        resourceSelect(route, context),
        select("Scale", "scale", query.scale ?? "", [
          ["", "whole cluster"],
          ["own", "each queue"],
        ]),
        checkbox("Only with apps", Boolean(query.busy), { busy: query.busy ? null : "1" }),
        checkbox("Only at a limit", Boolean(query.limited), { limited: query.limited ? null : "1" }),
      ),
      h(
        "section.card.tree",
        {},
        h(
          "header",
          {},
          legend([
            ["allocated", "Within the guarantee"],
            ["borrowed", "Borrowed"],
            ["lent", "Opportunistic"],
            ["used", "Used"],
            ["guarantee", "Guarantee"],
            ["maximum", "Maximum"],
          ]),
        ),
        tree.rows.length > 0
          ? rows(tree, query, resource, context)
          : empty("No queue matches", "Try a shorter search, or fewer filters."),
        notes(tree, query, resource).map((note) => note && h("p.note", {}, note)),
      ),
    ];
  },
};

/**
 * The parents that the user has opened or shut. A filtered tree has its own, which last only as long as that
 * filter does, so no earlier click hides a match.
 * @param {Route["query"]} query @returns {{ names: string[], changes: (names: string[]) => Changes }}
 */
function toggles({ search = "", busy, limited, toggled, shut, shut_in }) {
  const filter = [search.trim(), busy && "+busy", limited && "+limited"].filter(Boolean).join("");
  if (!filter) return { names: toggled?.split(",") ?? [], changes: (names) => ({ toggled: names.join(",") }) };
  return {
    names: (shut_in === filter && shut?.split(",")) || [],
    changes: (names) => ({ shut: names.join(","), shut_in: names.length > 0 ? filter : null }),
  };
}

/** @param {QueueTree} tree @param {Route["query"]} query @param {Resource} resource */
function notes({ rows, usable, capacity, measured, is_cut, is_judged }, query, resource) {
  /** @param {number} part */
  const ofAll = (part) => `${amount(part, resource)} of ${amount(capacity, resource)} ${resource.name}`;
  const isUsed = rows.some(({ queue }) => queue.used?.[resource.name] !== undefined);
  const isOwn = query.scale === "own";
  return [
    !is_judged && "The scheduler has not answered, so what is borrowed and the limits reached are not shown.",
    !isOwn &&
      usable < capacity &&
      `Bars are shares of the ${ofAll(usable)} that can be used. The rest is drained or in maintenance.`,
    isUsed &&
      measured < capacity &&
      `Use is measured on nodes with ${ofAll(measured)}${isOwn ? "" : ", and its bars are shares of that"}.`,
    is_cut && `Only the first ${number(rows.length)} rows are shown. Search, or collapse a branch, to see the rest.`,
  ];
}

/** `brought` is what the guarantee's devices bring of cpu or memory. @param {QueueRow} row @param {Resource} resource */
function figures({ queue, borrowed }, { name }) {
  /** @type {(number | undefined)[]} */
  const [listed, brought] = [queue.guaranteed[name], queue.brought_by_devices[name]];
  /** @type {(number | undefined)[]} */
  const [max, used] = [queue.max[name], queue.used?.[name]];
  const [requested, lent] = [queue.requested[name] ?? 0, queue.opportunistic[name] ?? 0];
  return { requested, guaranteed: listed ?? brought, brought, max, used, borrowed, lent };
}

/** @param {QueueTree} tree @param {Route["query"]} query @param {Resource} resource @param {Context} context */
function rows(tree, query, resource, context) {
  /** @param {keyof ReturnType<typeof figures>} figure @returns {(row: QueueRow) => Child} */
  const amountOf = (figure) => (row) => {
    const value = figures(row, resource)[figure];
    return value !== undefined && (value > 0 || figure !== "borrowed") && amount(value, resource);
  };
  /** @param {QueueRow} row */
  const guarantee = (row) => [
    amountOf("guaranteed")(row),
    figures(row, resource).brought !== undefined &&
      h("div.muted", { title: "Only for the tasks that ask for the guarantee's devices" }, "with devices"),
  ];
  /** @param {QueueRow} row */
  const share = (row) => [
    bar(figures(row, resource), query.scale === "own" ? null : tree),
    limitLines(row, resource, context),
  ];
  /** @param {QueueRow} row */
  const budgetOf = ({ queue }) => queue.budgets.find((each) => each.resource === resource.name);
  /** @type {[string, string, (row: QueueRow) => Child][]} */
  const columns = [
    [`Share of ${resource.name}`, "share", share],
    ["Allocated", "number", amountOf("requested")],
    ["Used", "number", amountOf("used")],
    ["Guarantee", "number", guarantee],
    ["Borrowed", "number", amountOf("borrowed")],
    ["Maximum", "number", amountOf("max")],
    ["Running", "number", ({ queue }) => queue.running > 0 && number(queue.running)],
    ["Waiting", "number", ({ queue }) => queue.waiting > 0 && number(queue.waiting)],
    ["Past share", "number", ({ queue }) => !!queue.past_share && percent(queue.past_share)],
  ];
  if (tree.rows.some(budgetOf)) columns.push(["Budget left", "number", (row) => budget(budgetOf(row), context)]);
  /** @type {typeof columns} */
  const ofQueues = columns.map(([title, kind, cell]) => [title, kind, (row) => !row.omitted && cell(row)]);
  return table(tree.rows, ({ queue, omitted }) => `${queue.name}${omitted ? " rest" : ""}`, [
    ["Queue", "name", (row) => branch(row, query, context)],
    ...ofQueues,
  ]);
}

/** @param {Balance | undefined} balance @param {Context} context */
function budget(balance, context) {
  if (!balance) return null;
  const { hours, left, renews_at } = balance;
  return [
    `${number(Math.max(0, left))} of ${number(hours)} h`,
    h("div.muted", {}, `renews in ${span(renews_at - context.now)}`),
  ];
}

/** @param {QueueRow} row @param {Route["query"]} query @param {Context} context */
function branch(row, query, context) {
  const { queue, depth, open, omitted } = row;
  const { name, partition, origin } = queue;
  const style = { "--depth": String(depth) };
  if (omitted) return h("div.branch.muted", { style }, `and ${number(omitted)} more: search to find one`);
  const onclick = () => {
    const { names, changes } = toggles(query);
    change(changes(names.includes(name) ? names.filter((each) => each !== name) : [...names, name]));
  };
  return h(
    "div.branch",
    { style },
    open !== null &&
      h("button.twist", { type: "button", "aria-label": `Queues in ${name}`, "aria-expanded": String(open), onclick }),
    queueLink(partition, name, context, name.slice(name.lastIndexOf(".") + 1)),
    origin === "draining" && badge(origin),
    limitMark(row),
  );
}

/**
 * Without a `scale`, the bar is as long as the queue's own largest figure.
 * @param {ReturnType<typeof figures>} figures @param {{ usable: number, measured: number } | null} scale
 */
function bar({ requested, guaranteed, max, used, borrowed, lent }, scale) {
  const whole = scale?.usable ?? Math.max(requested + lent, guaranteed ?? 0, max ?? 0, used ?? 0);
  /** @param {string} tone @param {number} value */
  const part = (tone, value, of = whole) =>
    h("i", { key: tone, style: { width: extent(value, of), background: `var(--${tone})` } });
  /** @param {string} kind @param {number | undefined} value */
  const mark = (kind, value) =>
    value !== undefined && value <= whole && h(`i.mark.${kind}`, { style: { left: extent(value, whole) } });
  return h(
    "div.quota",
    { "aria-hidden": "true" },
    h("div.track", {}, part("allocated", requested - borrowed), part("borrowed", borrowed), part("lent", lent)),
    h("div.use", {}, part("used", used ?? 0, scale?.measured)),
    mark("maximum", max),
    mark("guarantee", guaranteed || undefined),
  );
}
