// All nodes as a heat map of one resource, beside the node that is selected.

import { Failure, get } from "./api.js";
import { choice, chosenResource, partitionSelect, resourceSelect, searchBox, select } from "./controls.js";
import { h } from "./dom.js";
import { amount, counted, number, percent } from "./format.js";
import { heatMap } from "./heat-map.js";
import { nodeDetail, STATE_NAMES, stateBadge } from "./node-detail.js";
import { empty, heading, legend, table, worded } from "./parts.js";
import { change, href, hrefWith } from "./route.js";

/** Further values of a label share one group. */
const GROUPS_MAX = 500;

/** So few nodes are listed by name as well. */
const LISTED_MAX = 50;

/** The tones of a share: none, each quarter, and all. */
const STEPS = ["0%", "to 25%", "to 50%", "to 75%", "under 100%", "full"];

const USUAL_STATES = ["open", "drained", "lost"];

const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

/** The nodes' places when they were last put in order, and the choices that this was for. */
let ranking = { choices: "", places: /** @type {Map<string, number>} */ (new Map()) };

/** `query` is the one that the loads answer. @typedef {{ loads: NodeLoads, query: Route["query"], detail: DescribedNode | Failure | null }} Nodes */

/** @type {Page<Nodes>} */
export const nodesPage = {
  title: "Nodes",

  async load({ query }, signal) {
    const { resource, label, search, partition, state, node } = query;
    /** @type {Promise<NodeLoads>} */
    const all = get(["console", "nodes"], { resource, label, search, partition, state }, signal);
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
        searchBox(route, "search", "Search nodes", "Search names, labels and reasons"),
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
      h("div.filters", { key: "states" }, stateChoice(loads, query.state ?? "")),
      h(
        "div.nodes",
        {},
        h("section.card.map", {}, loads.matching > 0 ? map(loads, resource, answered, query) : nothing(answered)),
        nodeDetail(query.node, answered.node === query.node ? detail : null, context),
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

/** A state that no node is in is left out, but for those that people look for. @param {NodeLoads} loads @param {string} chosen */
function stateChoice({ counts, total }, chosen) {
  const offered = [...STATE_NAMES].filter(([state]) => counts[state] > 0 || [...USUAL_STATES, chosen].includes(state));
  return choice(
    "State",
    "state",
    chosen,
    [["", "all"], ...offered].map(([state, name]) => [
      state,
      [name, " ", h("span.muted", {}, number(state ? (counts[state] ?? 0) : total))],
    ]),
  );
}

/** @param {Route["query"]} query */
function nothing({ search, partition, state }) {
  if (search || partition || state) return empty("No node matches", h("a", { href: href("nodes") }, "Show all nodes"));
  return empty("No nodes yet", worded("A machine appears here when it joins, as by `allotter agent`."));
}

/** @param {string} state @param {number | null} share */
function toneOf(state, share) {
  if (state !== "open") return state === "silent" || state === "lost" ? "absent" : "drained";
  if (share === null) return "unknown";
  return `heat-${share >= 1 ? STEPS.length - 1 : Math.ceil(share * 4)}`;
}

/** @param {NodeLoads} loads @param {Resource} resource @param {Route["query"]} answered @param {Route["query"]} query */
function map(loads, resource, answered, query) {
  const { label } = answered;
  const { names, states, capacity, requested, used, matching } = loads;
  const showsUse = query.show === "used";
  const shares = (showsUse ? used : requested).map((value, node) =>
    value === null || capacity[node] <= 0 ? null : value / capacity[node],
  );
  const tones = shares.map((share, node) => toneOf(states[node], share));
  const choices = JSON.stringify([resource.name, showsUse, answered.search, answered.partition, answered.state]);
  const nodes = query.order === "load" ? fullestFirst(names, shares, choices) : [...names.keys()];

  /** @param {number} node @param {number | null} value */
  const load = (node, value) =>
    value === null || capacity[node] <= 0 ? "" : `${amount(value, resource)} (${percent(value / capacity[node])})`;
  /** @param {number} node */
  const describe = (node) => {
    const [allocated, measured] = [load(node, requested[node]), load(node, used[node])];
    const has = allocated ? `${resource.name} ${amount(capacity[node], resource)}` : `no ${resource.name}`;
    const parts = [
      names[node],
      states[node] !== "open" && STATE_NAMES.get(states[node]),
      has,
      allocated && `allocated ${allocated}`,
      measured && `used ${measured}`,
    ];
    return parts.filter(Boolean).join(" · ");
  };
  const groups = label ? grouped(nodes, loads.values, label) : [{ title: "", members: nodes }];
  return [
    h("p.totals", {}, totals(loads, resource)),
    h("header", {}, key(tones, states, showsUse ? "not measured" : `no ${resource.name}`)),
    heatMap({ groups, names, tones, describe }, query.node ?? "", (node) => change({ node })),
    matching > names.length &&
      h("p.note", {}, `Only the first ${number(names.length)} nodes are drawn. Search to see the rest.`),
    matching <= LISTED_MAX &&
      table(nodes, (node) => names[node], [
        ["Node", "name", (node) => h("a", { href: hrefWith({ node: names[node] }) }, names[node])],
        ["State", "plain", (node) => stateBadge(states[node])],
        [resource.name, "number", (node) => amount(capacity[node], resource)],
        ["Allocated", "number", (node) => load(node, requested[node])],
        ["Used", "number", (node) => load(node, used[node])],
      ]),
  ];
}

/**
 * The order stands still while the pointer is over the nodes, so that none moves away from a click.
 * @param {string[]} names @param {(number | null)[]} shares @param {string} choices
 */
function fullestFirst(names, shares, choices) {
  const nodes = [...names.keys()];
  if (ranking.choices === choices && document.querySelector(".map:hover")) {
    const places = names.map((name) => ranking.places.get(name) ?? ranking.places.size);
    return nodes.sort((a, b) => places[a] - places[b]);
  }
  nodes.sort((a, b) => (shares[b] ?? -1) - (shares[a] ?? -1));
  ranking = { choices, places: new Map(nodes.map((node, place) => [names[node], place])) };
  return nodes;
}

/** What is allocated is a share of the open nodes, and what is used of the measured ones. @param {NodeLoads} loads @param {Resource} resource */
function totals({ states, capacity, requested, used }, resource) {
  const having = [...capacity.keys()].filter((node) => capacity[node] > 0);
  if (having.length === 0) return `None of these nodes has ${resource.name}.`;
  /** @param {string} title @param {(number | null)[]} values @param {number[]} nodes @param {string} noun */
  const share = (title, values, nodes, noun) => {
    const [part, whole] = [values, capacity].map((column) => nodes.reduce((sum, node) => sum + (column[node] ?? 0), 0));
    const amounts = `${amount(part, resource)} of ${amount(whole, resource)} ${resource.name}`;
    return h(
      "span",
      { key: title },
      h("b", {}, percent(part / whole)),
      ` ${title}: ${amounts} on ${counted(nodes.length, noun)}`,
    );
  };
  const open = having.filter((node) => states[node] === "open");
  const measured = having.filter((node) => used[node] !== null);
  return [
    open.length > 0
      ? share("allocated", requested, open, "open node")
      : h("span", {}, `No open node here has ${resource.name}.`),
    measured.length > 0 && share("used", used, measured, "measured node"),
  ];
}

/** Each tone, with how many nodes have it. @param {string[]} tones @param {string[]} states @param {string} unknown */
function key(tones, states, unknown) {
  const alike = Map.groupBy(tones, (tone) => tone);
  const present = new Set(states);
  /** @param {string} tone */
  const named = (tone) =>
    [...STATE_NAMES].flatMap(([state, name]) => (present.has(state) && toneOf(state, null) === tone ? [name] : []));
  const others = [["unknown", unknown], ...["drained", "absent"].map((tone) => [tone, named(tone).join(" or ")])];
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
