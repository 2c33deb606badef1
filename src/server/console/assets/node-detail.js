// The panel of the node that is selected: its states and their reasons, its resources, labels and apps.

import { Failure } from "./api.js";
import { h } from "./dom.js";
import { counted, dateAndTime, sentence, span } from "./format.js";
import { cancelWindow, nodeActions } from "./node-actions.js";
import { appLink, badge, empty, gauge, worded } from "./parts.js";
import { change, href } from "./route.js";

/** The server's states of a node, each with its name for people. */
export const STATE_NAMES = new Map([
  ["open", "open"],
  ["drained", "drained"],
  ["unhealthy", "unhealthy"],
  ["maintenance", "in maintenance"],
  ["planned", "maintenance planned"],
  ["set-aside", "set aside"],
  ["silent", "silent"],
  ["lost", "lost"],
]);

/** @param {string} state */
export const stateBadge = (state) => badge(STATE_NAMES.get(state) ?? state);

/** What had the focus before the panel took it. @type {Element | null} */
let opener = null;

/** `described` is null while the node loads. @param {string | undefined} name @param {DescribedNode | Failure | null} described @param {Context} context */
export function nodeDetail(name, described, context) {
  if (!name) {
    const advice = "Choose one on the map to see its load, labels and apps.";
    return h("aside.card.detail.none", {}, empty("No node selected", advice));
  }

  /** Each node gets a new panel, so this takes the focus once, and not at every update. @param {HTMLElement} title */
  const adopt = (title) => {
    if (title.hasChildNodes()) return;
    title.append(name);
    opener = document.activeElement;
    // A page that has just opened gives its heading the focus first.
    queueMicrotask(() => title.focus({ preventScroll: true }));
  };
  return h(
    "aside.card.detail.open",
    {
      key: name,
      "aria-label": `Node ${name}`,
      "aria-busy": String(!described),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key === "Escape") close();
      },
    },
    h(
      "header",
      {},
      h("h2", { tabindex: -1, adopt }),
      h("button.close", { type: "button", "aria-label": "Close the node's details", onclick: close }, "×"),
    ),
    !described && h("p.muted", {}, "Loading…"),
    described instanceof Failure
      ? h("p", {}, worded(sentence(described.message)))
      : described && body(described, context),
  );
}

function close() {
  change({ node: null });
  const openedHere = opener?.isConnected && opener.closest(".map");
  const target = openedHere ? opener : (document.querySelector(".map canvas") ?? document.querySelector("h1"));
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {DescribedNode} described @param {Context} context */
function body(described, context) {
  const { node, states, apps } = described;
  const mayChange = context.admin && !context.kubernetes;
  const gauges = context.resources
    .filter(({ name }) => node.resources[name] > 0 || node.requested[name] > 0)
    .map((resource) => {
      const { name } = resource;
      const [capacity, requested, opportunistic] = [node.resources, node.requested, node.opportunistic].map(
        (units) => units[name] ?? 0,
      );
      return gauge(resource, { capacity, requested, opportunistic, used: node.used?.[name] });
    });
  const labels = Object.entries(node.labels).map(([label, value]) =>
    h("a.label", { key: label, href: href("nodes", { search: `${label}=${value}` }) }, `${label}=${value}`),
  );
  const residents = apps.map(({ name, tasks }) =>
    h("li", { key: name }, appLink(name), h("span.muted.number", {}, counted(tasks, "task"))),
  );
  const unlisted = node.running - apps.reduce((total, { tasks }) => total + tasks, 0);
  const explained = reasons(described, mayChange, context);
  return [
    h("div.standing", {}, states.map(stateBadge), context.partitions.length > 1 && h("span.muted", {}, node.partition)),
    explained.length > 0 && h("ul.reasons", {}, explained),
    mayChange && h("div.changes", {}, nodeActions(described)),
    gauges,
    labels.length > 0 && h("div.labels", {}, labels),
    residents.length > 0 && h("ul.ranking", {}, residents),
    node.running === 0 && h("p.muted", {}, "Nothing runs here."),
    unlisted > 0 && h("p.muted", { key: "unlisted" }, `${counted(unlisted, "task")} of other apps`),
  ];
}

/** All that keeps tasks off the node, or will. @param {DescribedNode} described @param {boolean} mayChange @param {Context} context */
function reasons({ node, states }, mayChange, { now }) {
  const { drain_reason, failed_check, maintenance = [], faults = [] } = node;
  /** @param {string} key @param {string} title @param {string} text @param {Child} [more] */
  const reason = (key, title, text, more) => h("li", { key }, h("b", {}, title), text && h("p", {}, text), more);
  const windows = maintenance.map((window) => {
    const { from, until, has_begun } = window;
    const title = has_begun ? `In maintenance for another ${span(until - now)}` : `Maintenance in ${span(from - now)}`;
    const times = h("p.muted", {}, `${dateAndTime(from)} to ${dateAndTime(until)}`);
    return reason(`${from} ${until}`, title, window.reason, [times, mayChange && cancelWindow(node, window)]);
  });
  const failedStarts = faults.map(({ user, reason: text, set_aside_until: until }) => {
    const whom = user ?? "everyone";
    const title = until ? `Set aside for ${whom}, for another ${span(until - now)}` : `Was set aside for ${whom}`;
    return reason("fault", title, text);
  });
  return [
    states.includes("lost") && reason("lost", "Its agent is lost", "Its resources count as 0 until the agent is back."),
    states.includes("silent") && reason("silent", "Its agent is silent", "It keeps its tasks, and takes no more."),
    drain_reason !== undefined && reason("drain", "Drained by an admin", drain_reason || "No reason was given."),
    failed_check !== undefined && reason("check", "Drained until its health check passes", failed_check),
    ...failedStarts,
    ...windows,
  ].filter(Boolean);
}
