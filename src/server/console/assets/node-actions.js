// The changes that an admin can make to a node. Each is a button that asks first.

import { confirmChange } from "./confirm.js";
import { h } from "./dom.js";
import { counted, dateAndTime } from "./format.js";

/** @typedef {DescribedNode["node"]} NodeRecord */

const REASON = { name: "reason", label: "Reason (optional, and every user can read it)" };

/** @param {string} key @param {string} text @param {Omit<import("./confirm.js").Change, "no" | "method"> & { method?: string }} change */
function action(key, text, change) {
  const onclick = () => confirmChange({ no: "Leave it", method: "POST", ...change });
  return h("button.button", { key, type: "button", onclick }, text);
}

/** @param {DescribedNode} described */
export function nodeActions({ node, states }) {
  const isDrained = node.drain_reason !== undefined;
  return [
    isDrained ? undrain(node, states) : drain(node),
    // Undraining ends this too.
    !isDrained && states.includes("set-aside") && reopen(node, states),
    planWindow(node),
    (states.includes("lost") || states.includes("silent")) && remove(node),
  ];
}

/** Draining and undraining share a key, so the button keeps the focus. @param {NodeRecord} node */
function drain({ name, running }) {
  return action("drain", "Drain", {
    question: `Drain ${name}?`,
    effect: `It takes no new tasks${running > 0 ? `, and keeps the ${counted(running, "task")} that it has` : ""}.`,
    fields: [REASON],
    yes: "Drain the node",
    path: ["drain"],
    body: ({ reason }) => ({ nodes: [name], reason }),
  });
}

/** @param {NodeRecord} node @param {string[]} states */
function undrain({ name }, states) {
  return action("drain", "Undrain", {
    question: `Undrain ${name}?`,
    effect: effectOfUndrain(states),
    yes: "Undrain the node",
    path: ["nodes", name, "undrain"],
  });
}

/** @param {NodeRecord} node @param {string[]} states */
function reopen({ name }, states) {
  return action("reopen", "Reopen", {
    question: `Reopen ${name}?`,
    effect: effectOfUndrain(states),
    yes: "Reopen the node",
    path: ["nodes", name, "undrain"],
  });
}

/** @param {string[]} states */
function effectOfUndrain(states) {
  const effects = [
    states.includes("unhealthy") ? "It stays drained until its health check passes." : "It may take new tasks again.",
    states.includes("set-aside") && "That includes those that it has failed to start.",
    states.includes("maintenance") && "The maintenance window that has begun ends.",
  ];
  return effects.filter(Boolean).join(" ");
}

/** @param {NodeRecord} node */
function planWindow({ name }) {
  /** @param {string} local */
  const seconds = (local) => (local ? new Date(local).getTime() / 1000 : undefined);
  return action("plan", "Plan maintenance", {
    question: `Plan maintenance of ${name}?`,
    effect:
      "Until the window begins, it takes only tasks whose time limits end first. Running tasks go on, and " +
      `afterwards it opens by itself. Times are in your zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`,
    fields: [
      { name: "from", label: "From (now, if empty)", type: "datetime-local" },
      { name: "until", label: "Until", type: "datetime-local", required: true },
      REASON,
    ],
    yes: "Plan the window",
    path: ["drain"],
    body: ({ from, until, reason }) => ({ nodes: [name], from: seconds(from), until: seconds(until), reason }),
  });
}

/** @param {NodeRecord} node @param {MaintenanceWindow} window */
export function cancelWindow({ name, maintenance = [] }, { from }) {
  const count = maintenance.filter((other) => other.from === from).length;
  return action("cancel", "Cancel window", {
    question: `Cancel maintenance of ${name}?`,
    effect: `This cancels the ${count > 1 ? `${count} windows` : "window"} from ${dateAndTime(from)}. Any other stays.`,
    yes: "Cancel the window",
    path: ["maintenance", "call-off"],
    body: () => ({ nodes: [name], from }),
  });
}

/** @param {NodeRecord} node */
function remove({ name, running }) {
  const tasks = running > 0 ? `, and its ${counted(running, "task")} will wait again` : "";
  return action("remove", "Remove", {
    question: `Remove ${name}?`,
    effect: `It leaves the cluster with its drain and its maintenance windows${tasks}.`,
    yes: "Remove the node",
    method: "DELETE",
    path: ["nodes", name],
  });
}
