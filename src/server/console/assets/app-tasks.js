// A page of an app's tasks.

import { pager } from "./controls.js";
import { h } from "./dom.js";
import { amounts, number } from "./format.js";
import { badge, card, empty, nodeLink, table } from "./parts.js";
import { change } from "./route.js";

export const TASKS_PER_PAGE = 25;

/** @param {App} app @param {List<Task>} tasks @param {boolean} withLogs @param {Context} context */
export function tasksCard(app, { items, next }, withLogs, context) {
  if (app.total === 0) return card("Tasks", null, empty("No tasks", "None has been added to this app."));
  const first = Number(items[0]?.task ?? app.total);
  /** @type {[string, string, (task: Task) => Child][]} */
  const columns = [
    ["Task", "brief", (task) => task.task],
    ["State", "plain", (task) => badge(task.state)],
    ["Node", "word", (task) => task.node && nodeLink(task.node)],
    ["Resources", "word", (task) => amounts(task.resources, context)],
    ["Notes", "prose", notes],
  ];
  if (withLogs && items.some((task) => task.has_command)) columns.push(["Log", "plain", logButton]);
  const place = items.length > 0 ? `Tasks ${first}–${first + items.length - 1}` : "No more tasks";
  return card(
    "Tasks",
    null,
    table(items, (task) => task.task, columns),
    pager(`${place}, of ${number(app.total)}`, [
      ["Previous", first > 0 ? { from: String(Math.max(0, first - TASKS_PER_PAGE)) } : null],
      ["Next", next ? { from: next } : null],
    ]),
  );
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

/** @param {Task} task */
function logButton({ task, has_command }) {
  const onclick = () => {
    change({ task });
    /** @type {HTMLElement | null} */ (document.querySelector(".log"))?.focus();
  };
  return (
    has_command &&
    h("button.link", { type: "button", "aria-label": `Show the log of task ${task}`, onclick }, "Show log")
  );
}
