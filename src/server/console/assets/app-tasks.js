// A page of an app's tasks, of one state or of all.

import { get } from "./api.js";
import { choice, pager } from "./controls.js";
import { h } from "./dom.js";
import { amounts, number } from "./format.js";
import { badge, card, empty, nodeLink, table } from "./parts.js";
import { change } from "./route.js";

const TASKS_PER_PAGE = 25;

/** The states of a task that each of an app's counts takes in. @type {Record<string, string>} */
const TASK_STATES = {
  running: "running,stopping",
  waiting: "waiting",
  finished: "finished",
  failed: "failed",
  cancelled: "cancelled",
};

/** The server pages only forwards, so the address keeps each state's cursors so far. @param {Route["query"]} query */
function paging(query) {
  const parameter = query.tasks ? `${query.tasks}_from` : "from";
  return { parameter, cursors: query[parameter]?.split(".") ?? [] };
}

/** @param {Route} route @param {AbortSignal} signal @returns {Promise<List<Task>>} */
export function loadTasks({ name, query }, signal) {
  const page = { state: TASK_STATES[query.tasks] ?? query.tasks, cursor: paging(query).cursors.at(-1) };
  return get(["apps", name, "tasks"], { ...page, limit: String(TASKS_PER_PAGE) }, signal);
}

/** @param {App} app @param {List<Task>} tasks @param {string | undefined} open the task that is open @param {Route} route @param {Context} context */
export function tasksCard(app, { items, next }, open, { query }, context) {
  if (app.total === 0) return card("Tasks", null, empty("No tasks", "None has been added to this app."));
  const { total, running, waiting, finished, failed } = app;
  /** @type {Record<string, number>} */
  const counts = { running, waiting, finished, failed, cancelled: total - running - waiting - finished - failed };
  const chosen = query.tasks ?? "";
  const { parameter, cursors } = paging(query);
  const range = items.length > 0 ? `Tasks ${items[0].task}–${items.at(-1)?.task}` : "No more tasks";
  return card(
    "Tasks",
    total > 1 && states(total, counts, chosen),
    items.length > 0 &&
      table(items, (task) => task.task, [
        ["Task", "plain", (task) => opener(task, task.task === open)],
        ["State", "plain", (task) => badge(task.state)],
        ["Node", "word", (task) => task.node && nodeLink(task.node)],
        ["Resources", "word", (task) => amounts(task.resources, context)],
        ["Notes", "prose", notes],
      ]),
    pager(`${range}, of ${number(counts[chosen] ?? total)} ${chosen}`.trim(), [
      ["Previous", cursors.length > 0 ? { [parameter]: cursors.slice(0, -1).join(".") } : null],
      ["Next", next ? { [parameter]: [...cursors, next].join(".") } : null],
    ]),
  );
}

/** @param {number} total @param {Record<string, number>} counts @param {string} chosen */
function states(total, counts, chosen) {
  const offered = Object.keys(counts).filter((state) => counts[state] > 0 || state === chosen);
  /** @type {[string, Child][]} */
  const options = ["", ...offered].map((state) => [
    state,
    [state || "all", " ", h("span.muted", {}, number(counts[state] ?? total))],
  ]);
  return choice("State of tasks", "tasks", chosen, options);
}

/** @param {Task} task */
function notes({ state, opportunistic, starts, cause, exit_code }) {
  const all = [
    opportunistic && "opportunistic",
    cause !== state && cause,
    exit_code !== null && `exit code ${exit_code}`,
    starts > 1 && `started ${number(starts)} times`,
  ];
  return all.filter(Boolean).join(", ");
}

/** @param {Task} task @param {boolean} isOpen */
function opener({ task }, isOpen) {
  const onclick = () => {
    change({ task, stream: null });
    document.getElementById("task")?.focus();
  };
  return h("button.link", { type: "button", "aria-current": String(isOpen), onclick }, `Task ${task}`);
}
