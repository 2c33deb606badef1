// The node that is selected: its resources, labels and apps, and draining.

import { Failure } from "./api.js";
import { confirmChange } from "./confirm.js";
import { h } from "./dom.js";
import { counted, sentence } from "./format.js";
import { appLink, badge, empty, gauge, worded } from "./parts.js";
import { change, href } from "./route.js";

/** @param {DescribedNode | Failure | null} described @param {Context} context */
export function nodeDetail(described, context) {
  if (!described)
    return h(
      "aside.card.detail.none",
      {},
      empty("No node selected", "Choose one on the map to see its load, labels and apps."),
    );
  const close = h(
    "button.close",
    { type: "button", "aria-label": "Close the node's details", onclick: () => change({ node: null }) },
    "×",
  );
  if (described instanceof Failure) {
    return h(
      "aside.card.detail",
      {},
      h("header", {}, h("h2", {}, "Not found"), close),
      h("p", {}, worded(sentence(described.message))),
    );
  }
  const { node, apps } = described;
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
  const closed = node.drained || (node.maintenance ?? []).some((window) => window.has_begun);
  const absent = node.agent !== undefined && node.agent !== "connected" && node.agent;
  return h(
    "aside.card.detail",
    { "aria-label": `Node ${node.name}` },
    h("header", {}, h("h2", {}, node.name), close),
    h(
      "div.standing",
      {},
      absent && badge(absent),
      (closed || !absent) && badge(closed ? "drained" : "open"),
      context.partitions.length > 1 && h("span.muted", {}, node.partition),
      context.admin &&
        !context.kubernetes &&
        h(
          "button.button.end",
          { type: "button", onclick: () => toggleDrain(node) },
          node.drained ? "Undrain" : "Drain",
        ),
    ),
    reasons(node).map((reason) => h("p.muted", {}, reason)),
    gauges,
    labels.length > 0 && h("div.labels", {}, labels),
    residents.length > 0 ? h("ul.ranking", {}, residents) : h("p.muted", {}, "Nothing runs here."),
    unlisted > 0 && h("p.muted", { key: "unlisted" }, `and ${counted(unlisted, "more task")}`),
  );
}

/** @param {DescribedNode["node"]} node */
function toggleDrain({ name, drained, running }) {
  const verb = drained ? "Undrain" : "Drain";
  confirmChange({
    question: `${verb} ${name}?`,
    effect: drained
      ? "It takes new tasks again."
      : `It takes no new tasks, and keeps the ${counted(running, "task")} that it has.`,
    yes: `${verb} the node`,
    no: "Leave it",
    method: "POST",
    path: ["nodes", name, verb.toLowerCase()],
  });
}

/** @param {DescribedNode["node"]} node */
function reasons({ drain_reason, failed_check, maintenance = [] }) {
  const windows = maintenance.map(({ from, until, reason }) => {
    const [start, end] = [from, until].map((seconds) => new Date(seconds * 1000).toLocaleString());
    return `Maintenance from ${start} until ${end}${reason && `: ${reason}`}`;
  });
  return [drain_reason, failed_check && `Health check: ${failed_check}`, ...windows].filter(Boolean);
}
