// The task that is open on an app's page, with its attempts.

import { taskButtons } from "./app-actions.js";
import { h } from "./dom.js";
import { counted, sentence, span } from "./format.js";
import { ago, badge, card, empty, nodeLink, table } from "./parts.js";

/** @param {App} app @param {DescribedTask} task @param {Context} context */
export function taskCard(app, task, context) {
  const { attempts, starts } = task;
  const missing = starts - attempts.length;
  return card(
    `Task ${task.task}`,
    h("div.filters", { id: "task", tabindex: -1 }, badge(task.state), !context.kubernetes && taskButtons(app, task)),
    task.state === "failed" && h("p.failure.error", {}, failure(task)),
    starts === 0 && h("p.muted", {}, "It has not started."),
    attempts.length > 0 &&
      table(attempts.toReversed(), (each) => each.number, [
        ["Attempt", "brief", (each) => String(each.number)],
        ["Node", "word", (each) => nodeLink(each.node)],
        ["Started", "brief", (each) => ago(each.started_at, context)],
        ["Ran for", "brief", (each) => span((each.ended_at ?? context.now) - each.started_at)],
        ["Outcome", "prose", (each) => (each.cause ? ending(each) : "still running")],
      ]),
    missing > 0 && h("p.note", {}, `The server no longer has the details of ${counted(missing, "earlier attempt")}.`),
  );
}

/** @param {string} task */
export const missingTask = (task) => card("Task", null, empty(`This app has no task ${task}`));

/** @param {DescribedTask} task */
function failure({ task, cause, exit_code, attempts }) {
  const code = exit_code === null ? "" : ` with exit code ${exit_code}`;
  const why = attempts.at(-1)?.incident ?? (cause !== "failed" && cause);
  return sentence(`task ${task} failed${code}${why ? `: ${why}` : ""}`);
}

/** @param {Attempt} attempt */
function ending({ cause, exit_code, incident }) {
  return [cause, exit_code !== null && `exit code ${exit_code}`, incident].filter(Boolean).join(", ");
}
