// One app: why it waits or failed, its dependencies, what it asked for, its evictions, tasks and logs.

import { get } from "./api.js";
import { appButtons } from "./app-actions.js";
import { logCard } from "./app-logs.js";
import { missingTask, taskCard } from "./app-task.js";
import { loadTasks, tasksCard } from "./app-tasks.js";
import { h } from "./dom.js";
import { amounts, commandLine, counted, number, span } from "./format.js";
import { ago, appLink, badge, card, facts, heading, nodeLink, phrased, queueLink, table } from "./parts.js";
import { href, listHref } from "./route.js";

/** Further groups of tasks are only counted. */
const GROUPS_MAX = 20;

/** What a dependency's other app must do. @type {Record<string, string>} */
const CONDITIONS = { success: "succeed", failure: "fail", end: "end", start: "start" };

/** @type {Page<[DescribedApp, List<Task>]>} */
export const appPage = {
  title: "App",

  load(route, signal) {
    /** @type {Promise<DescribedApp>} */
    const described = get(["console", "apps", route.name], { task: route.query.task }, signal);
    return Promise.all([described, loadTasks(route, signal)]);
  },

  view([described, tasks], route, context) {
    const { app, why, task, manages, actions } = described;
    const opened = [
      task ? taskCard(app, task, context) : route.query.task && missingTask(route.query.task),
      task?.has_command && !context.kubernetes && logCard(app, task, manages, route),
    ];
    const details = [
      dependencies(described),
      requests(app, context),
      peaks(app, context),
      evictions(described, context),
    ];
    return [
      h("a.back", { href: listHref("apps") }, "Apps"),
      heading(
        app.name,
        badge(app.state),
        app.suspended && badge("suspended"),
        !context.kubernetes && appButtons(app, actions),
      ),
      h("section.card", { key: "summary", "aria-label": "Summary" }, summary(app, context)),
      why.length > 0 && card("Why it waits", null, h("dl.why", {}, why.map(reasons))),
      app.state === "failed" ? [opened, details] : [details, opened],
      tasksCard(app, tasks, task?.task, route, context),
    ];
  },
};

/** @param {App} app @param {Context} context */
function summary(app, context) {
  const { running, opportunistic, waiting, finished, failed, timed_out, requeued, retried } = app;
  const counts = [
    running > 0 && `${number(running)} running${opportunistic > 0 ? ` (${number(opportunistic)} opportunistic)` : ""}`,
    waiting > 0 && `${number(waiting)} waiting`,
    finished > 0 && `${number(finished)} finished`,
    failed > 0 && `${number(failed)} failed${timed_out > 0 ? ` (${number(timed_out)} at the time limit)` : ""}`,
    retried > 0 && `${counted(retried, "run")} retried`,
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

/** @param {WhySection} section */
function reasons({ heading, choices, lines }) {
  /** @param {Phrase[]} options @param {number} position */
  const group = (options, position) => {
    const items = options.map((option) => h("li", {}, phrased(option)));
    const lead = `${position > 0 ? "and also " : ""}${options.length > 1 ? "one of these:" : "this:"}`;
    if (choices.length === 1 && options.length === 1) return h("p", {}, phrased(options[0]));
    return [h("p.muted", {}, lead), h("ul", {}, items)];
  };
  const paragraphs = lines.map((line) => h("p", {}, phrased(line)));
  return h("div", { key: heading }, h("dt", {}, heading), h("dd", {}, choices.map(group), paragraphs));
}

/** @param {DescribedApp} described */
function dependencies({ app: { after = [] }, dependencies }) {
  return (
    dependencies.length > 0 &&
    card(
      "Dependencies",
      after.length > dependencies.length &&
        h("span.muted", {}, `The first ${dependencies.length} of ${number(after.length)}`),
      table(dependencies, (each) => `${each.app} ${each.on}`, [
        ["App", "name", ({ app, other }) => (other ? appLink(other.name, `@${other.id}`) : app)],
        ["Its state", "plain", ({ other }) => (other ? badge(other.state) : "forgotten")],
        ["Has to", "word", ({ on }) => CONDITIONS[on]],
        ["Dependency", "plain", ({ state }) => state && badge(state)],
      ]),
    )
  );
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

/** @param {DescribedApp} described @param {Context} context */
function evictions({ app: { evicted, evictions = [] }, eviction_reasons }, context) {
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
          ["Reason", "prose", (each) => phrased(eviction_reasons[evictions.indexOf(each)] ?? [each.reason])],
        ]),
    )
  );
}
