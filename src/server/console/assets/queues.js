// The queue tree, with each queue's guarantee, use, borrowing, maximum and budget in one resource.

import { get } from "./api.js";
import { checkbox, chosenResource, partitionSelect, resourceSelect, searchBox, select } from "./controls.js";
import { h } from "./dom.js";
import { amount, counted, number, percent, span } from "./format.js";
import { badge, empty, extent, heading, legend, queueLink, table } from "./parts.js";
import { borrowing, ROWS_MAX, visibleRows } from "./queue-tree.js";
import { change } from "./route.js";

/** @typedef {import("./queue-tree.js").Row} Row */

/** Queues past so many are not read. */
const QUEUES_MAX = 50_000;

/** @type {Page<List<Queue>>} */
export const queuesPage = {
  title: "Queues",

  async load(_, signal) {
    /** @type {List<Queue>} */
    let all = { items: [], next: null };
    do {
      /** @type {List<Queue>} */
      const page = await get(["queues"], { limit: "10000", cursor: all.next }, signal);
      all = { items: all.items.concat(page.items), next: page.next };
    } while (all.next && all.items.length < QUEUES_MAX);
    return all;
  },

  view({ items, next }, route, context) {
    const { query } = route;
    const named = context.partitions.find(({ name }) => name === (query.partition ?? "default"));
    const partition = named ?? context.partitions[0];
    const queues = items.filter((queue) => queue.partition === partition.name);
    const sought = (query.search ?? "").trim().toLowerCase();
    /** @param {Queue} queue */
    const wanted = (queue) => queue.name.includes(sought) && (!query.busy || queue.apps > 0);
    const toggled = new Set(query.toggled?.split(","));
    const { rows, cut } = visibleRows(queues, sought || query.busy ? wanted : null, toggled);
    const resource = chosenResource(query.resource, context);
    const capacity = query.scale === "own" ? null : (partition.capacity[resource.name] ?? 0);
    return [
      heading("Queues", h("span.muted", {}, counted(queues.length, "queue"))),
      h(
        "div.filters",
        {},
        searchBox(route, "search", "Search queues"),
        partitionSelect(partition.name, context, false),
        resourceSelect(route, context),
        select("Scale", "scale", query.scale ?? "", [
          ["", "whole cluster"],
          ["own", "each queue"],
        ]),
        checkbox("Only with apps", Boolean(query.busy), { busy: query.busy ? null : "1" }),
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
        rows.length > 0
          ? tree(rows, toggled, resource, borrowing(queues, resource.name), capacity, context)
          : empty("No queue matches", "Try a shorter search, or include the queues without apps."),
        cut &&
          h("p.note", {}, `Only the first ${ROWS_MAX} rows are shown. Search, or collapse a branch, to see the rest.`),
        next &&
          h("p.note", {}, `Only the first ${number(QUEUES_MAX)} queues are read. The command line lists them all.`),
      ),
    ];
  },
};

/** @param {Queue} queue @param {Resource} resource @param {Map<string, number>} borrowers */
function figures(queue, { name }, borrowers) {
  const requested = queue.requested[name] ?? 0;
  /** @type {(number | undefined)[]} */
  const [guaranteed, max, used] = [queue.guaranteed[name], queue.max[name], queue.used?.[name]];
  const borrowed = borrowers.get(queue.name) ?? 0;
  return { requested, guaranteed, max, used, borrowed, lent: queue.opportunistic[name] ?? 0 };
}

/** @param {Row[]} rows @param {Set<string>} toggled @param {Resource} resource
 * @param {Map<string, number>} borrowers @param {number | null} capacity @param {Context} context */
function tree(rows, toggled, resource, borrowers, capacity, context) {
  /** @param {keyof ReturnType<typeof figures>} figure @returns {(row: Row) => Child} */
  const amountOf =
    (figure) =>
    ({ queue, omitted }) => {
      const value = figures(queue, resource, borrowers)[figure];
      return !omitted && value !== undefined && (value > 0 || figure !== "borrowed") && amount(value, resource);
    };
  /** @param {Row} row */
  const budgetOf = ({ queue, omitted }) => !omitted && queue.budgets.find((each) => each.resource === resource.name);
  /** @type {[string, string, (row: Row) => Child]} */
  const budgets = ["Budget left", "number", (row) => budget(budgetOf(row), context)];
  return table(rows, ({ queue, omitted }) => `${queue.name}${omitted ? " rest" : ""}`, [
    ["Queue", "name", (row) => branch(row, toggled, context)],
    [
      `Share of ${resource.name}`,
      "share",
      ({ queue, omitted }) => !omitted && bar(figures(queue, resource, borrowers), capacity),
    ],
    ["Allocated", "number", amountOf("requested")],
    ["Used", "number", amountOf("used")],
    ["Guarantee", "number", amountOf("guaranteed")],
    ["Borrowed", "number", amountOf("borrowed")],
    ["Maximum", "number", amountOf("max")],
    ["Running", "number", ({ queue, omitted }) => !omitted && queue.running > 0 && number(queue.running)],
    ["Waiting", "number", ({ queue, omitted }) => !omitted && queue.waiting > 0 && number(queue.waiting)],
    ["Past share", "number", ({ queue, omitted }) => !omitted && !!queue.past_share && percent(queue.past_share)],
    ...(rows.some(budgetOf) ? [budgets] : []),
  ]);
}

/** @param {Queue["budgets"][number] | false | undefined} balance @param {Context} context */
function budget(balance, context) {
  if (!balance) return null;
  const { hours, left, renews_at } = balance;
  return [
    `${number(Math.max(0, left))} of ${number(hours)} h`,
    h("div.muted", {}, `renews in ${span(renews_at - context.now)}`),
  ];
}

/** @param {Row} row @param {Set<string>} toggled @param {Context} context */
function branch({ queue, depth, parent, open, omitted }, toggled, context) {
  const { name, partition, origin } = queue;
  const style = { "--depth": String(depth) };
  if (omitted) return h("div.branch.muted", { style }, `and ${number(omitted)} more: search to find one`);
  const onclick = () => {
    const others = [...toggled].filter((each) => each !== name);
    change({ toggled: (toggled.has(name) ? others : [...others, name]).join(",") });
  };
  return h(
    "div.branch",
    { style },
    parent &&
      h("button.twist", { type: "button", "aria-label": `Queues in ${name}`, "aria-expanded": String(open), onclick }),
    queueLink(partition, name, context, name.slice(name.lastIndexOf(".") + 1)),
    origin === "draining" && badge(origin),
  );
}

/** Without a `capacity`, the bar is as long as the queue's own largest figure. @param {ReturnType<typeof figures>} figures @param {number | null} capacity */
function bar({ requested, guaranteed, max, used, borrowed, lent }, capacity) {
  const whole = capacity ?? Math.max(requested + lent, guaranteed ?? 0, max ?? 0, used ?? 0);
  /** @param {string} tone @param {number} value */
  const part = (tone, value) =>
    h("i", { key: tone, style: { width: extent(value, whole), background: `var(--${tone})` } });
  /** @param {string} kind @param {number | undefined} value */
  const mark = (kind, value) =>
    value !== undefined && value <= whole && h(`i.mark.${kind}`, { style: { left: extent(value, whole) } });
  return h(
    "div.quota",
    { "aria-hidden": "true" },
    h("div.track", {}, part("allocated", requested - borrowed), part("borrowed", borrowed), part("lent", lent)),
    h("div.use", {}, part("used", used ?? 0)),
    mark("maximum", max),
    mark("guarantee", guaranteed || undefined),
  );
}
