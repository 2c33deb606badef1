// All nodes as a heat map of one resource, beside the node that is selected.

import { Failure, get } from "./api.js";
import { choice, chosenResource, partitionSelect, resourceSelect, searchBox, select } from "./controls.js";
import { h } from "./dom.js";
import { amount, counted, number, percent } from "./format.js";
import { heatMap } from "./heat-map.js";
import { nodeDetail } from "./node-detail.js";
import { badge, empty, heading, legend, table, worded } from "./parts.js";
import { change, href, hrefWith } from "./route.js";

/** Further values of a label share one group. */
const GROUPS_MAX = 500;

/** So few nodes are listed by name as well. */
const LISTED_MAX = 50;

/** The tones of a share: none, each quarter, and all. */
const STEPS = ["0%", "to 25%", "to 50%", "to 75%", "under 100%", "full"];

const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

/** `query` is the one that the loads answer. @typedef {{ loads: NodeLoads, query: Route["query"], detail: DescribedNode | Failure | null }} Nodes */

/** @type {Page<Nodes>} */
export const nodesPage = {
  title: "Nodes",

  async load({ query }, signal) {
    const { resource, label, search, partition, node } = query;
    /** @type {Promise<NodeLoads>} */
    const all = get(["console", "nodes"], { resource, label, search, partition }, signal);
    const [loads, detail] = await Promise.all([all, node ? describe(node, signal) : null]);
    return { loads, query, detail };
  },

  view({ loads, query: answered, detail }, route, context) {
    const { query } = route;
    const resource = chosenResource(answered.resource, context);
    return [
      heading("Nodes", h("span.muted", {}, counted(loads.matching, "node"))),
      h(
        "div.filters",
        {},
        searchBox(route, "search", "Search nodes", "Search by name, or label=value"),
        partitionSelect(query.partition ?? "", context, true),
        resourceSelect(route, context),
        select(
          "Group by",
          "label",
          query.label ?? "",
          ["", ...loads.labels].map((label) => [label, label || "nothing"]),
        ),
        select("Order", "order", query.order ?? "", [
          ["", "as joined"],
          ["load", "fullest first"],
        ]),
        choice("Figure", "show", query.show ?? "", [
          ["", "allocated"],
          ["used", "used"],
        ]),
      ),
      h(
        "div.nodes",
        {},
        h("section.card", {}, loads.matching > 0 ? map(loads, resource, answered.label, query) : nothing(answered)),
        nodeDetail(detail, context),
      ),
    ];
  },
};

/** A node that has gone must not take the map with it. @param {string} node @param {AbortSignal} signal @returns {Promise<DescribedNode | Failure>} */
async function describe(node, signal) {
  try {
    return await get(["console", "nodes", node], {}, signal);
  } catch (error) {
    if (error instanceof Failure && error.status === 404) return error;
    throw error;
  }
}

/** @param {Route["query"]} query */
function nothing({ search, partition }) {
  if (search || partition) return empty("No node matches", h("a", { href: href("nodes") }, "Show all nodes"));
  return empty("No nodes yet", worded("A machine appears here when it joins, as by `allotter agent`."));
}

/** @param {string} state @param {number | null} share */
function toneOf(state, share) {
  if (state !== "open") return state === "drained" ? "drained" : "absent";
  if (share === null) return "unknown";
  return `heat-${share >= 1 ? STEPS.length - 1 : Math.ceil(share * 4)}`;
}

/** @param {NodeLoads} loads @param {Resource} resource @param {string | undefined} label @param {Route["query"]} query */
function map(loads, resource, label, query) {
  const { names, states, capacity, requested, used, matching } = loads;
  const showsUse = query.show === "used";
  const shares = (showsUse ? used : requested).map((value, node) =>
    value === null || capacity[node] <= 0 ? null : value / capacity[node],
  );
  const tones = shares.map((share, node) => toneOf(states[node], share));
  const nodes = [...names.keys()];
  if (query.order === "load") nodes.sort((a, b) => (shares[b] ?? -1) - (shares[a] ?? -1));

  /** @param {number} node @param {number | null} value */
  const load = (node, value) =>
    value === null || capacity[node] <= 0 ? "" : `${amount(value, resource)} (${percent(value / capacity[node])})`;
  /** @param {number} node */
  const describe = (node) => {
    const [allocated, measured] = [load(node, requested[node]), load(node, used[node])];
    const has = allocated ? `${resource.name} ${amount(capacity[node], resource)}` : `no ${resource.name}`;
    const parts = [
      names[node],
      states[node] !== "open" && states[node],
      has,
      allocated && `allocated ${allocated}`,
      measured && `used ${measured}`,
    ];
    return parts.filter(Boolean).join(" · ");
  };
  const groups = label ? grouped(nodes, loads.values, label) : [{ title: "", members: nodes }];
  return [
    h("header", {}, key(tones, showsUse ? "not measured" : `no ${resource.name}`)),
    heatMap({ groups, names, tones, describe }, query.node ?? "", (node) => change({ node })),
    matching > names.length &&
      h("p.note", {}, `Only the first ${number(names.length)} nodes are drawn. Search to see the rest.`),
    matching <= LISTED_MAX &&
      table(nodes, (node) => names[node], [
        ["Node", "name", (node) => h("a", { href: hrefWith({ node: names[node] }) }, names[node])],
        ["State", "plain", (node) => badge(states[node])],
        [resource.name, "number", (node) => amount(capacity[node], resource)],
        ["Allocated", "number", (node) => load(node, requested[node])],
        ["Used", "number", (node) => load(node, used[node])],
      ]),
  ];
}

/** Each tone, with how many nodes have it. @param {string[]} tones @param {string} unknown */
function key(tones, unknown) {
  const alike = Map.groupBy(tones, (tone) => tone);
  const others = [
    ["unknown", unknown],
    ["drained", "drained"],
    ["absent", "silent or lost"],
  ];
  const entries = [...STEPS.map((text, step) => [`heat-${step}`, text]), ...others.filter(([tone]) => alike.has(tone))];
  return legend(entries.map(([tone, text]) => [tone, [text, h("b", {}, number(alike.get(tone)?.length ?? 0))]]));
}

/** @param {number[]} nodes @param {(string | null)[]} values @param {string} label */
function grouped(nodes, values, label) {
  const byValue = Map.groupBy(nodes, (node) => values[node]);
  const sorted = [...byValue.keys()].filter((value) => value !== null).sort(NATURAL_ORDER.compare);
  /** @param {string | null} value */
  const members = (value) => byValue.get(value) ?? [];
  const rest = sorted.slice(GROUPS_MAX);
  const groups = [
    ...sorted.slice(0, GROUPS_MAX).map((value) => ({ title: value || "(empty)", members: members(value) })),
    { title: counted(rest.length, "other value"), members: rest.flatMap(members) },
    { title: `no ${label}`, members: members(null) },
  ];
  return groups.filter((group) => group.members.length > 0);
}
