// The list of apps, which the server searches and pages.

import { get } from "./api.js";
import { choice, pager, partitionSelect, searchBox } from "./controls.js";
import { h } from "./dom.js";
import { amounts, number } from "./format.js";
import { ago, appLink, badge, empty, heading, phrased, queueLink, referenceTo, table, worded } from "./parts.js";
import { href, hrefWith } from "./route.js";

const STATES = ["waiting", "running", "idle", "stopping", "finished", "failed", "cancelled"];

/** These are offered only while an app is in them. */
const RARE_STATES = ["idle", "stopping"];

const PARAMETERS = ["search", "state", "tasks", "partition", "queue", "queue_part", "user", "user_part", "cursor"];

/** @type {Page<FoundApps>} */
export const appsPage = {
  title: "Apps",

  load({ query }, signal) {
    return get(["console", "apps"], Object.fromEntries(PARAMETERS.map((name) => [name, query[name]])), signal);
  },

  view: (found, route, context) => [
    heading("Apps"),
    h(
      "div.filters",
      {},
      searchBox(route, "search", "Search apps", "Search by name, id, user or queue"),
      searchBox(route, "queue_part", "Queue"),
      searchBox(route, "user_part", "User"),
      partitionSelect(route.query.partition ?? "", context, true),
      linkedFilters(route),
    ),
    states(found.states, route.query.state ?? ""),
    h("section.card", {}, found.items.length > 0 ? list(found, context) : nothing(route, context)),
  ],
};

/** The exact filters that a link has brought, each as a link without it. @param {Route} route */
function linkedFilters({ query: { tasks, queue, user } }) {
  const filters = { tasks: tasks && `With ${tasks} tasks`, queue: queue && `In ${queue}`, user: user && `Of ${user}` };
  return Object.entries(filters).map(([name, text]) => {
    const link = {
      key: name,
      href: hrefWith({ [name]: null, cursor: null }),
      "aria-label": `Remove the filter: ${text}`,
    };
    return text && h("a.button.chip", link, `${text} ×`);
  });
}

/** @param {Record<string, number>} counts @param {string} chosen */
function states(counts, chosen) {
  const all = Object.values(counts).reduce((total, count) => total + count, 0);
  const offered = STATES.filter((state) => !RARE_STATES.includes(state) || counts[state] > 0 || state === chosen);
  return choice(
    "State",
    "state",
    chosen,
    ["", ...offered].map((state) => [
      state,
      [state || "all", " ", h("span.muted", {}, number(state ? (counts[state] ?? 0) : all))],
    ]),
  );
}

/** @param {FoundApps} found @param {Context} context */
function list({ items, skipped, matching, previous, next }, context) {
  return [
    table(items, (app) => app.id, [
      ["App", "name", (app) => appLink(app.name, referenceTo(app))],
      ["State", "plain", (app) => badge(app.state)],
      ["Queue", "word", (app) => queueLink(app.partition, app.queue, context)],
      ["User", "word", ({ user }) => h("a.quiet", { href: href("apps", { user }) }, user)],
      ["Running", "number", (app) => `${number(app.running)} of ${number(app.total)}`],
      ["Waiting", "number", (app) => app.waiting > 0 && number(app.waiting)],
      ["Submitted", "brief", (app) => ago(app.submitted_at, context)],
      [
        "Why it waits, or what it holds",
        "prose",
        (app) => (app.reason_parts ? phrased(app.reason_parts) : amounts(app.requested, context)),
      ],
    ]),
    pager(`${number(skipped + 1)}–${number(skipped + items.length)} of ${number(matching)}`, [
      ["Newer", skipped > 0 ? { cursor: previous } : null],
      ["Older", next ? { cursor: next } : null],
    ]),
  ];
}

/** @param {Route} route @param {Context} context */
function nothing({ query }, context) {
  if (Object.values(query).some(Boolean))
    return empty("No app matches", h("a", { href: href("apps") }, "Show all apps"));
  const advice = context.kubernetes
    ? "Pods whose `schedulerName` is this scheduler's appear here."
    : "Try `allotter run -- echo hello`, and it appears here.";
  return empty("No apps yet", worded(advice));
}
