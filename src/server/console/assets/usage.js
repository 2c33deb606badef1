// Use over time by queue or by user, from the history, with budgets and past shares.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { choice, chosenResource, partitionSelect, resourceSelect, searchBox, select } from "./controls.js";
import { h } from "./dom.js";
import { dateAndTime, number, percent, sentence, span } from "./format.js";
import { card, empty, extent, heading, table, worded } from "./parts.js";
import { href, hrefWith } from "./route.js";

/** @type {[string, string][]} */
const RANGES = [
  ["hour", "last hour"],
  ["day", "today (UTC)"],
  ["week", "this week"],
  ["month", "this month"],
  ["", "last 30 days"],
  ["90d", "last 90 days"],
];

/** For the largest holders, in order. */
const TONES = ["allocated", "used", "borrowed", "lent", "bad"];

/**
 * The server finishes a report that is abandoned, so the next waits here, where a later query can replace it.
 * @type {Promise<unknown>}
 */
let lastCall = Promise.resolve();

/** Each answer has the query that it is for. @type {Page<Usage & { query: Route["query"] }>} */
export const usagePage = {
  title: "Usage",

  async load({ query }, signal) {
    const { by, resource, range, search, partition, queue, user } = query;
    await lastCall;
    signal.throwIfAborted();
    const wanted = { by, resource, range, search, partition, queue, user };
    /** @type {Promise<Usage>} */
    const call = get(["console", "usage"], wanted, new AbortController().signal);
    lastCall = Promise.allSettled([call]);
    return { ...(await call), query };
  },

  view(usage, route, context) {
    const { query } = route;
    return [
      heading("Usage"),
      h(
        "div.filters",
        {},
        choice("Add up by", "by", query.by ?? "", [
          ["", "queues"],
          ["user", "users"],
        ]),
        searchBox(route, "search", query.by === "user" ? "Search users" : "Search queues"),
        partitionSelect(query.partition ?? "", context, true),
        resourceSelect(route, context),
        select("Time", "range", query.range ?? "", RANGES),
        ["queue", "user"].map((filter) => query[filter] && removable(filter, query[filter])),
      ),
      usage.held ? history(usage.held, usage.budgets, usage.query, context) : noHistory(usage.no_history),
      h("div.standings", {}, budgets(usage, context), pastShares(usage, context)),
    ];
  },
};

/** @param {string} filter @param {string} value */
function removable(filter, value) {
  const attributes = { key: filter, href: hrefWith({ [filter]: null }), title: "Remove this filter" };
  return h("a.button.removable", attributes, `Only ${filter} ${value} ×`);
}

/** @param {Usage["no_history"]} problem */
function noHistory(problem) {
  const advice = [problem?.detail, problem?.help].map((line) => line && worded(sentence(line)));
  return card("Use over time", null, empty("The history is off", ...advice));
}

/** @param {Resource} resource */
const hoursOf = ({ name, kind }) => (kind === "bytes" ? `Gi-hours of ${name}` : `${name}-hours`);

/** @param {Whose} whose @param {Context} context */
function nameOf({ partition, queue, user, group }, context) {
  const place = queue && context.partitions.length > 1 ? `${queue} (${partition})` : queue;
  return [user ?? (group && `group ${group}`), place].filter(Boolean).join(" in ");
}

/** @param {number} shown @param {number} matching */
function rest(shown, matching) {
  return matching > shown && h("p.note", {}, `These are the first ${shown} of ${number(matching)}. Search for others.`);
}

/** Chooses just the hours that count against the budget. The history has no groups. @param {BudgetRow} row */
function queryOf({ whose, balance }) {
  return { ...whose, search: null, resource: balance.resource, range: balance.period };
}

/** @param {HeldHours} held @param {BudgetRow[]} budgets @param {Route["query"]} query @param {Context} context */
function history(held, budgets, query, context) {
  const resource = chosenResource(query.resource, context);
  const since = `since ${dateAndTime(held.edges[0])}${held.is_cut ? ", when the history begins" : ""}`;
  if (held.matching === 0) {
    return card("Use over time", null, empty("No use", `Nothing that matches has held ${resource.name} ${since}.`));
  }
  const budget = budgets.find((row) => Object.entries(queryOf(row)).every(([key, it]) => (query[key] ?? null) === it));
  const mean = `${resource.name}${resource.kind === "bytes" ? " in Gi" : ""}, the mean of each step`;
  return [
    h(
      "div.trends.usage",
      {},
      card("Held over time", h("span.muted", {}, mean), meansChart(held, context)),
      card("Hours so far", h("span.muted", {}, hoursOf(resource)), totalChart(held, budget?.balance)),
    ),
    card(
      query.by === "user" ? "Hours by user" : "Hours by queue",
      h("span.muted", {}, `${hoursOf(resource)} ${since}`),
      holders(held, query, context),
      rest(held.items.length, held.matching),
    ),
  ];
}

/** @param {HeldHours} held @param {Context} context */
function meansChart({ edges, steps, items, matching }, context) {
  /** The last is repeated for the present. @param {number[]} hours */
  const means = (hours) => {
    const all = hours.map((held, at) => (3600 * held) / (edges[at + 1] - edges[at] || 1));
    return [...all, all[all.length - 1]];
  };
  const largest = items.filter((item) => item.steps.length > 0);
  const series = largest.map(({ whose, steps }, rank) => ({
    title: nameOf(whose, context),
    tone: TONES[rank],
    values: means(steps),
  }));
  const others = steps.map((all, at) => largest.reduce((left, item) => Math.max(0, left - item.steps[at]), all));
  if (matching > largest.length) series.push({ title: "Others", tone: "muted", values: means(others) });
  return chart(edges, series, number);
}

/** @param {HeldHours} held @param {Balance | undefined} budget */
function totalChart({ edges, steps }, budget) {
  const totals = [0];
  for (const hours of steps) totals.push(totals[totals.length - 1] + hours);
  const series = [
    { title: "Held", tone: "allocated", values: totals },
    { title: "Budget", tone: "maximum", values: edges.map(() => budget?.hours ?? null) },
  ];
  return chart(edges, series, number);
}

/** A name leads to the users of a queue, or to the queues of a user. @param {HeldHours} held @param {Route["query"]} query @param {Context} context */
function holders({ items, steps }, query, context) {
  const all = steps.reduce((sum, hours) => sum + hours, 0);
  /** @param {Whose} whose */
  const within = ({ partition, queue, user }) =>
    hrefWith({ search: null, ...(queue ? { by: "user", partition, queue } : { by: null, user }) });
  return table(items, ({ whose }) => nameOf(whose, context), [
    [
      query.by === "user" ? "User" : "Queue",
      "name",
      ({ whose }) => h("a", { href: within(whose) }, nameOf(whose, context)),
    ],
    ["Part of all", "share", ({ hours }) => track(all, ["allocated", hours])],
    ["Share", "number", ({ hours }) => percent(hours / all)],
    ["Hours", "number", ({ hours }) => number(hours)],
    ["Lost to evictions", "number", ({ lost }) => lost > 0 && number(lost)],
    ["Used, where measured", "number", ({ used, measured }) => measured > 0 && percent(used / measured)],
  ]);
}

/** @param {number} whole @param {...[tone: string, value: number]} parts */
function track(whole, ...parts) {
  const drawn = parts.map(([tone, value]) =>
    h("i", { style: { width: extent(value, whole), background: `var(--${tone})` } }),
  );
  return h("div.track", { "aria-hidden": "true" }, drawn);
}

/** @param {Usage & { query: Route["query"] }} usage @param {Context} context */
function budgets({ budgets, matching_budgets, held, query }, context) {
  if (budgets.length === 0) {
    const whose = query.by === "user" ? "user or group" : "queue";
    return card("Budgets", null, empty("No budgets", `No ${whose} that matches has a budget in use.`));
  }
  /** @param {BudgetRow} row */
  const name = (row) => {
    const { whose, balance } = row;
    const link = held && !whose.group && href("usage", { by: whose.user && "user", ...queryOf(row) });
    return [
      link ? h("a", { href: link }, nameOf(whose, context)) : nameOf(whose, context),
      h("div.muted", {}, `${hoursOf(chosenResource(balance.resource, context))} a ${balance.period}`),
    ];
  };
  /** @param {BudgetRow} row */
  const taken = ({ balance: { hours, spent, committed }, is_spent }) =>
    track(hours, [is_spent ? "maximum" : "allocated", spent], ["borrowed", committed]);
  /** @param {BudgetRow} row */
  const left = ({ balance, is_spent }) => (is_spent ? h("span.badge.reached", {}, "none") : number(balance.left));
  return card(
    "Budgets",
    h("span.muted", {}, "running tasks count to their time limits"),
    table(budgets, ({ whose, balance }) => `${nameOf(whose, context)} ${balance.resource} ${balance.period}`, [
      ["Of", "name", name],
      ["Taken", "share", taken],
      ["Spent", "number", ({ balance }) => `${number(balance.spent)} of ${number(balance.hours)}`],
      ["Left", "number", left],
      ["Renews in", "number", ({ balance }) => span(balance.renews_at - context.now)],
    ]),
    rest(budgets.length, matching_budgets),
  );
}

/** @param {Usage & { query: Route["query"] }} usage @param {Context} context */
function pastShares({ past_shares, matching_past_shares, query }, context) {
  if (past_shares.length === 0) {
    const kept =
      query.by === "user" ? "A user has one in a `fair` queue, or under a budget." : "Running work adds to it.";
    return card("Past share", null, empty("No past share", worded(kept)));
  }
  const rows = past_shares.map(({ whose, past_share }) =>
    h(
      "li",
      { key: nameOf(whose, context) },
      h("span", {}, nameOf(whose, context)),
      h("span.number", {}, percent(past_share)),
      track(1, ["allocated", past_share]),
    ),
  );
  return card(
    "Past share",
    h("span.muted", {}, "of the partition, in its dominant resource"),
    h("ul.ranking", {}, rows),
    rest(past_shares.length, matching_past_shares),
  );
}
