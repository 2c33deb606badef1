// The first page: capacity, use, waiting work and the last hour.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { resourceSelect } from "./controls.js";
import { h } from "./dom.js";
import { counted, number, percent } from "./format.js";
import { ago, appLink, card, empty, extent, gauge, heading, phrased, queueLink, table, worded } from "./parts.js";
import { href } from "./route.js";

/** Throughput is the mean over so many points of the history, which are 5 s apart. */
const RATE_POINTS = 6;

/** A shorter time would make a great rate of a single task. */
const RATE_SECONDS_MIN = 5;

/** @type {Page<Overview>} */
export const overviewPage = {
  title: "Overview",
  load: ({ query }, signal) => get(["console", "overview"], { resource: query.resource }, signal),
  view: (overview, route, context) => [
    heading("Overview"),
    tiles(overview),
    overview.partitions.map((partition) => capacity(partition, context)),
    trends(overview.history, route, context),
    h("div.waiters", {}, waitingApps(overview.waiting_apps, context), waitingQueues(overview.waiting_queues, context)),
  ],
};

/** Per minute, at each point. @param {Point[]} history @param {"placements" | "releases"} counter */
function rates(history, counter) {
  return history.map((point, position) => {
    const before = history[Math.max(0, position - RATE_POINTS)];
    return (60 * (point[counter] - before[counter])) / Math.max(RATE_SECONDS_MIN, point.at - before.at);
  });
}

/** @param {Overview} overview */
function tiles({ partitions, history }) {
  /** @param {(partition: Partition) => number} figure */
  const sum = (figure) => partitions.reduce((total, partition) => total + figure(partition), 0);
  /** @param {string} title @param {string} link @param {number} value @param {string} note */
  const tile = (title, link, value, note) =>
    h(
      "a.card.tile",
      { key: title, href: link },
      h("span", {}, title),
      h("b", {}, number(value)),
      h("span.muted", {}, note),
    );
  const [drained, absent] = [sum((each) => each.drained), sum((each) => each.absent)];
  const out = [drained > 0 && `${number(drained)} drained`, absent > 0 && `${number(absent)} silent or lost`];
  const [started, ended] = [rates(history, "placements"), rates(history, "releases")].map((all) =>
    Math.round(all.at(-1) ?? 0),
  );
  return h(
    "div.tiles",
    {},
    tile(
      "Nodes",
      href("nodes"),
      sum((each) => each.nodes),
      out.filter(Boolean).join(", ") || "none drained",
    ),
    tile(
      "Running tasks",
      href("apps", { tasks: "running" }),
      sum(({ root }) => root.running),
      `${number(sum(({ root }) => root.opportunistic_tasks))} opportunistic`,
    ),
    tile(
      "Waiting tasks",
      href("apps", { tasks: "waiting" }),
      sum(({ root }) => root.waiting),
      `${counted(
        sum(({ root }) => root.apps),
        "app",
      )} not ended`,
    ),
    tile("Starts a minute", href("apps"), started, `${counted(ended, "end")} a minute`),
  );
}

/** @param {Partition} partition @param {Context} context */
function capacity({ root, nodes, measured, capacity, usable, measured_capacity, used }, context) {
  const title = context.partitions.length > 1 ? `Capacity of ${root.partition}` : "Capacity";
  if (nodes === 0) {
    const advice = context.kubernetes
      ? "Nodes appear once this replica leads and has read them from Kubernetes."
      : "Run `allotter agent` on a machine to add it, or describe nodes in a file for `allotter submit`.";
    return card(title, null, empty("No nodes yet", worded(advice)));
  }
  const note =
    measured > 0 ? `Use is measured on ${number(measured)} of ${counted(nodes, "node")}` : "No node reports its use";
  const gauges = context.resources
    .filter(({ name }) => capacity[name] > 0)
    .map((resource) => {
      const { name } = resource;
      const [requested, opportunistic] = [root.requested[name] ?? 0, root.opportunistic[name] ?? 0];
      const figures = { capacity: capacity[name], requested, opportunistic, used: used?.[name] };
      return gauge(resource, figures, usable[name] ?? 0, measured_capacity[name] ?? 0);
    });
  return card(title, h("span.muted", {}, note), h("div.gauges", {}, gauges));
}

/** @param {Point[]} history @param {Route} route @param {Context} context */
function trends(history, route, context) {
  const times = history.map(({ at }) => at);
  /** @param {"requested" | "used"} figure @param {"usable" | "measured_capacity"} whole */
  const shares = (figure, whole) =>
    history.map((point) => {
      const value = point[figure];
      return value === null || point[whole] === 0 ? null : value / point[whole];
    });
  const utilisation = [
    { title: "Allocated", tone: "allocated", values: shares("requested", "usable") },
    { title: "Used", tone: "used", values: shares("used", "measured_capacity") },
  ];
  const tasks = [
    { title: "Running", tone: "allocated", values: history.map(({ running }) => running) },
    { title: "Waiting", tone: "borrowed", values: history.map(({ waiting }) => waiting) },
  ];
  const throughput = [
    { title: "Started", tone: "allocated", values: rates(history, "placements") },
    { title: "Ended", tone: "lent", values: rates(history, "releases") },
  ];
  return h(
    "div.trends",
    {},
    card("Utilisation", resourceSelect(route, context), chart(times, utilisation, percent, 1)),
    card("Tasks", null, chart(times, tasks, number)),
    card("Throughput", h("span.muted", {}, "tasks a minute"), chart(times, throughput, number)),
  );
}

/** @param {App[]} apps @param {Context} context */
function waitingApps(apps, context) {
  const title = "Oldest apps that wait";
  if (apps.length === 0)
    return card(title, null, empty("Nothing waits", "An app that cannot start appears here, with the reason."));
  return card(
    title,
    null,
    table(apps, (app) => app.name, [
      ["App", "name", (app) => appLink(app.name)],
      ["Waiting", "number", (app) => number(app.waiting)],
      ["Submitted", "brief", (app) => ago(app.submitted_at, context)],
      ["Reason", "prose", (app) => phrased(app.reason_parts ?? ["about to start"])],
    ]),
  );
}

/** @param {QueueTotals[]} queues @param {Context} context */
function waitingQueues(queues, context) {
  const rows = queues.map(({ partition, name, waiting }) =>
    h(
      "li",
      { key: `${partition}/${name}` },
      queueLink(partition, name, context),
      h("span.number", {}, number(waiting)),
      h(
        "div.track",
        {},
        h("i", { style: { width: extent(waiting, queues[0].waiting), background: "var(--borrowed)" } }),
      ),
    ),
  );
  return rows.length > 0 && card("Waiting tasks by queue", null, h("ul.ranking", {}, rows));
}
