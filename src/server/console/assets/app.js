// One app: why it waits, what it asked for, its evictions, tasks and logs.

import { get } from "./api.js";
import { logCard } from "./app-logs.js";
import { TASKS_PER_PAGE, tasksCard } from "./app-tasks.js";
import { confirmChange } from "./confirm.js";
import { h } from "./dom.js";
import { amounts, commandLine, counted, number, span } from "./format.js";
import { ago, badge, card, facts, heading, nodeLink, queueLink, table, worded } from "./parts.js";
import { href, listHref } from "./route.js";

/** Further groups of tasks are only counted. */
const GROUPS_MAX = 20;

/** @type {Page<[DescribedApp, List<Task>]>} */
export const appPage = {
  title: "App",

  load({ name, query }, signal) {
    /** @type {Promise<DescribedApp>} */
    const described = get(["console", "apps", name], {}, signal);
    /** @type {Promise<List<Task>>} */
    const tasks = get(["apps", name, "tasks"], { cursor: query.from, limit: String(TASKS_PER_PAGE) }, signal);
    return Promise.all([described, tasks]);
  },

  view([{ app, why, manages }, tasks], route, context) {
    const mayCancel = manages && !context.kubernetes && app.ended_at === null && app.state !== "stopping";
    const logged = context.kubernetes
      ? undefined
      : (route.query.task ?? tasks.items.find((task) => task.has_command)?.task);
    return [
      h("a.back", { href: listHref("apps") }, "Apps"),
      heading(
        app.name,
        badge(app.state),
        mayCancel && h("button.button.end", { type: "button", onclick: () => cancel(app) }, "Cancel app"),
      ),
      h("section.card", { key: "summary", "aria-label": "Summary" }, summary(app, context)),
      why.length > 0 && card("Why it waits", null, reasons(why)),
      requests(app, context),
      peaks(app, context),
      evictions(app, context),
      logged !== undefined && logCard(app, logged, manages, route),
      tasksCard(app, tasks, manages && !context.kubernetes, context),
    ];
  },
};

/** @param {App} app */
function cancel({ id, name, running, waiting }) {
  const losses = [
    running > 0 && `stops ${counted(running, "running task")}`,
    waiting > 0 && `drops ${counted(waiting, "waiting task")}`,
  ];
  confirmChange({
    question: `Cancel ${name}?`,
    effect: `This ${losses.filter(Boolean).join(" and ") || "ends the app"}. It cannot be undone.`,
    yes: "Cancel the app",
    no: "Keep it",
    method: "DELETE",
    path: ["apps", `@${id}`],
  });
}

/** @param {App} app @param {Context} context */
function summary(app, context) {
  const { running, opportunistic, waiting, finished, failed, timed_out, requeued } = app;
  const counts = [
    running > 0 && `${number(running)} running${opportunistic > 0 ? ` (${number(opportunistic)} opportunistic)` : ""}`,
    waiting > 0 && `${number(waiting)} waiting`,
    finished > 0 && `${number(finished)} finished`,
    failed > 0 && `${number(failed)} failed${timed_out > 0 ? ` (${number(timed_out)} at the time limit)` : ""}`,
    requeued > 0 && `${counted(requeued, "run")} requeued`,
  ];
  return facts([
    ["Id", String(app.id)],
    ["Title", app.title],
    ["Queue", queueLink(app.partition, app.queue, context)],
    ["Partition", context.partitions.length > 1 && app.partition],
    ["User", h("a.quiet", { href: href("apps", { user: app.user }) }, app.user)],
    [app.gang ? "Tasks, as a gang" : "Tasks", counts.filter(Boolean).join(", ") || number(app.total)],
    ["Holds", amounts(app.requested, context)],
    ["Priority", String(app.priority)],
    ["Time limit", app.time_limit !== null && span(app.time_limit)],
    ["Submitted", ago(app.submitted_at, context)],
    ["Ended", app.ended_at !== null && ago(app.ended_at, context)],
  ]);
}

/** @param {DescribedApp["why"]} why */
function reasons(why) {
  const sections = why.map(({ heading, lines }) =>
    h(
      "div",
      { key: heading },
      h("dt", {}, heading),
      h(
        "dd",
        {},
        lines.map((line) => h("p", {}, worded(line))),
      ),
    ),
  );
  return h("dl.why", {}, sections);
}

/** @param {App} app @param {Context} context */
function requests({ tasks = [] }, context) {
  const lines = tasks.slice(0, GROUPS_MAX).map(({ count, min, opportunistic, resources, command }) => {
    const terms = [min !== undefined && min < count && `at least ${number(min)}`, opportunistic && "opportunistic"];
    const [noted, each] = [terms.filter(Boolean).join(", "), amounts(resources, context)];
    return h(
      "li",
      {},
      `${counted(count, "task")}${noted && ` (${noted})`}${each && ` of ${each}`}`,
      command && h("pre", {}, commandLine(command)),
    );
  });
  const more =
    tasks.length > GROUPS_MAX && h("li.muted", {}, `and ${counted(tasks.length - GROUPS_MAX, "more group")}`);
  return lines.length > 0 && card("Asked for", null, h("ul.requests", {}, lines, more));
}

/** @param {App} app @param {Context} context */
function peaks({ peaks }, context) {
  return (
    peaks.length > 0 &&
    card(
      "Peak use",
      null,
      table(peaks, (each) => JSON.stringify(each.requested), [
        ["Ended tasks", "brief", (each) => number(each.tasks)],
        ["Requested", "word", (each) => amounts(each.requested, context) || "nothing"],
        ["Used at most", "word", (each) => amounts(each.peak, context)],
        ["Would fit better", "word", (each) => each.suggested && amounts(each.suggested, context)],
      ]),
    )
  );
}

/** @param {App} app @param {Context} context */
function evictions({ evicted, evictions = [] }, context) {
  const total = h("span.muted", {}, `${number(evicted)} in all`);
  return (
    evicted > 0 &&
    card(
      "Evictions",
      total,
      evictions.length > 0 &&
        table(evictions.toReversed(), (each) => each.seq, [
          ["When", "brief", (each) => ago(each.at, context)],
          [
            "Tasks",
            "word",
            ({ tasks, task, node }) => (tasks > 1 ? number(tasks) : [`task ${task} on `, nodeLink(node)]),
          ],
          ["Reason", "prose", (each) => worded(each.reason)],
        ]),
    )
  );
}
