// What several pages show.

import { h } from "./dom.js";
import { amount, percent, span } from "./format.js";
import { href } from "./route.js";

/** @param {Child} title @param {...Child} beside */
export function heading(title, ...beside) {
  return h("div.heading", {}, h("h1", { tabindex: -1 }, title), beside);
}

/** @param {string} title @param {Child} tools @param {...Child} content */
export function card(title, tools, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("header", {}, h("h2", {}, title), tools), content);
}

/** @param {Child} title @param {...Child} advice */
export function empty(title, ...advice) {
  return h(
    "div.empty",
    {},
    h("strong", {}, title),
    advice.map((line) => line && h("p", {}, line)),
  );
}

/** @param {string} state */
export const badge = (state) => h("span.badge", { "data-state": state }, state);

/** The server puts names and commands in backticks. @param {string} text */
export function worded(text) {
  return text.split("`").map((part, position) => (position % 2 === 1 ? h("code", {}, part) : part));
}

/** @param {number} at @param {Context} context */
export function ago(at, context) {
  return h("time", { title: new Date(at * 1000).toLocaleString() }, `${span(context.now - at)} ago`);
}

/** @param {string} name */
export const appLink = (name, reference = name) => h("a", { href: href("apps", {}, reference) }, name);

/** The name of an app that has ended may pass to another. @param {App} app */
export const referenceTo = (app) => (app.ended_at === null ? app.name : `@${app.id}`);

/** @param {string} node */
export const nodeLink = (node) => h("a", { href: href("nodes", { node }) }, node);

/** The server's words, with the apps and nodes that it names as links. @param {Phrase} phrase @returns {Child} */
export function phrased(phrase) {
  return phrase.map((part) => {
    if (typeof part === "string") return worded(part);
    return "app" in part ? appLink(part.app) : nodeLink(part.node);
  });
}

/** A link to the queue's apps. @param {string} partition @param {string} queue @param {Context} context */
export function queueLink(partition, queue, context, text = queue) {
  const query = { queue, partition: context.partitions.length > 1 ? partition : null };
  return h("a.quiet", { href: href("apps", query) }, text);
}

/** Pairs of a term and its value. One without a value is left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    {},
    given.map(([term, value]) => h("div", { key: term }, h("dt", {}, term), h("dd", {}, value))),
  );
}

/**
 * A column is a title, its cells' classes, and a row's cell. On a narrow screen each row becomes a block.
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string | number} key @param {[string, string, (row: Row) => Child][]} columns
 */
export function table(rows, key, columns) {
  const head = h(
    "tr",
    {},
    columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title)),
  );
  /** @param {Row} row */
  const cells = (row) => columns.map(([title, kind, cell]) => h("td", { class: kind, "data-title": title }, cell(row)));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h("div.table", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {[tone: string, text: Child][]} entries */
export function legend(entries) {
  return h(
    "ul.legend",
    {},
    entries.map(([tone, text]) =>
      h("li", { key: tone }, h("i", { class: tone, style: { "--tone": `var(--${tone})` } }), text),
    ),
  );
}

/** A length along a bar. @param {number} part @param {number} whole */
export const extent = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;

/**
 * What is allocated of the `usable` part of a resource's capacity, and what is used of the `measured` part.
 * @param {Resource} resource
 * @param {{ capacity: number, requested: number, opportunistic: number, used: number | undefined }} figures
 */
export function gauge(resource, { capacity, requested, opportunistic, used }, usable = capacity, measured = capacity) {
  const extents = [
    usable < capacity && `${amount(usable, resource)} usable`,
    used !== undefined && measured < capacity && `${amount(measured, resource)} measured`,
    `${amount(capacity, resource)} in all`,
  ];
  /** @param {string} title @param {string} tone @param {number} value */
  const line = (title, tone, value, whole = usable) =>
    h(
      "div.line",
      { key: tone },
      h("span.muted", {}, title),
      h("div.track", {}, h("i", { style: { width: extent(value, whole), background: `var(--${tone})` } })),
      h("span.number", {}, amount(value, resource)),
      h("b.number", {}, whole > 0 && percent(value / whole)),
    );
  return h(
    "div.gauge",
    { key: resource.name },
    h("h3", {}, resource.name, h("span.muted", {}, extents.filter(Boolean).join(", "))),
    line("Allocated", "allocated", requested),
    used !== undefined && line("Used", "used", used, measured),
    opportunistic > 0 && line("Opportunistic", "lent", opportunistic),
  );
}
