// Buttons for the changes that the server offers the caller on an app or a task. Each asks first.

import { confirmChange } from "./confirm.js";
import { h } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {import("./confirm.js").Change & { label: string }} Offer */

/** @param {App} app @param {string[]} actions */
export function appButtons(app, actions) {
  const { name, running, waiting } = app;
  const path = ["apps", `@${app.id}`];
  const losses = [
    running > 0 && `stops ${counted(running, "running task")}`,
    waiting > 0 && `drops ${counted(waiting, "waiting task")}`,
  ];
  return buttons(actions, {
    suspend: {
      label: "Suspend",
      question: `Suspend ${name}?`,
      effect: "It starts no more tasks until it is resumed. Those that run go on.",
      yes: "Suspend the app",
      ...post([...path, "suspend"]),
    },
    resume: {
      label: "Resume",
      question: `Resume ${name}?`,
      effect: "Its waiting tasks get in line again.",
      yes: "Resume the app",
      ...post([...path, "resume"]),
    },
    requeue: {
      label: "Requeue",
      question: `Requeue ${name}?`,
      effect: `This stops ${counted(running, "running task")}, to wait and start anew. It uses no retry.`,
      yes: "Requeue the app",
      ...post([...path, "requeue"], {}),
    },
    "rerun-failed": rerun(app, true),
    rerun: rerun(app, false),
    cancel: {
      label: "Cancel app",
      question: `Cancel ${name}?`,
      effect: `This ${losses.filter(Boolean).join(" and ") || "ends the app"}. It cannot be undone.`,
      yes: "Cancel the app",
      no: "Keep it",
      method: "DELETE",
      path,
    },
  });
}

/** @param {App} app @param {DescribedTask} task */
export function taskButtons({ id, name, gang }, { task, state, actions }) {
  const path = ["apps", `@${id}`];
  const others = gang ? "A gang that is left below its minimum fails." : "The other tasks go on.";
  return buttons(actions, {
    requeue: {
      label: "Requeue task",
      question: `Requeue task ${task} of ${name}?`,
      effect: `It ${state === "running" ? "is stopped, and " : ""}waits to start anew. That uses no retry.`,
      yes: "Requeue the task",
      ...post([...path, "requeue"], { tasks: [task] }),
    },
    cancel: {
      label: "Cancel task",
      question: `Cancel task ${task} of ${name}?`,
      effect: `It is ${state === "running" ? "stopped" : "dropped"}, and is not retried. ${others}`,
      yes: "Cancel the task",
      no: "Keep it",
      method: "DELETE",
      path: [...path, "tasks", task],
    },
  });
}

/** @param {App} app @param {boolean} failed whether the tasks that finished are left out @returns {Offer} */
function rerun({ id, name, total, finished, ended_at, tasks = [] }, failed) {
  const which = failed ? `the ${counted(total - finished, "task")} that did not finish` : counted(total, "task");
  const environment = tasks.some((group) => group.command)
    ? " An app's environment variables are erased when it finishes, and a day after any other end. If they are gone," +
      " it runs without them: allotter rerun in a terminal passes yours."
    : "";
  return {
    label: failed ? "Rerun failed tasks" : "Rerun",
    question: `Run ${name} again?`,
    effect: `This puts ${which} in line again.${environment}`,
    yes: "Run it again",
    ...post(["apps", `@${id}`, "rerun"], { failed, ended_at, env: {} }),
  };
}

/** @param {string[]} path @param {object} [body] */
const post = (path, body) => ({ no: "Leave it", method: "POST", path, body: () => body });

/** @param {string[]} actions @param {Record<string, Offer>} offers */
function buttons(actions, offers) {
  return actions.map((action, position) => {
    const { label, ...change } = offers[action];
    const onclick = () => confirmChange(change);
    return h("button.button", { key: action, class: position === 0 && "end", type: "button", onclick }, label);
  });
}
