// Walks the queue tree: for the rows that are shown, which are few however many queues there are, and for borrowing.

/** A smaller tree starts with every level open, and a larger one with only the first. */
const OPEN_TREE_MAX = 100;

/** A parent's further children are summed up in one row. */
const CHILDREN_MAX = 100;
export const ROWS_MAX = 500;

/**
 * A row with `omitted` stands for that many more children of its queue.
 * @typedef {{ queue: Queue, depth: number, parent: boolean, open: boolean, omitted?: number }} Row
 */

/** @param {string} name */
const parentOf = (name) => name.slice(0, Math.max(0, name.lastIndexOf(".")));

/**
 * `queues` are one partition's, each before its children. Those that are `wanted` are shown with their ancestors.
 * `toggled` names those that are not open or shut as they would be by default.
 * @param {Queue[]} queues @param {((queue: Queue) => boolean) | null} wanted @param {Set<string>} toggled
 */
export function visibleRows(queues, wanted, toggled) {
  const needed = new Set();
  for (const queue of queues.toReversed()) {
    if (!wanted || wanted(queue) || needed.has(queue.name)) needed.add(queue.name).add(parentOf(queue.name));
  }
  const kept = queues.filter(({ name }) => needed.has(name));
  const childrenOf = Map.groupBy(kept, ({ name }) => parentOf(name));
  const allOpen = wanted !== null || kept.length <= OPEN_TREE_MAX;

  /** @type {Row[]} */
  const rows = [];
  /** @param {Queue} queue @param {number} depth */
  function visit(queue, depth) {
    if (rows.length > ROWS_MAX) return;
    const children = childrenOf.get(queue.name) ?? [];
    const open = (allOpen || depth === 0) !== toggled.has(queue.name);
    rows.push({ queue, depth, parent: children.length > 0, open });
    if (!open) return;
    for (const child of children.slice(0, CHILDREN_MAX)) visit(child, depth + 1);
    const omitted = children.length - CHILDREN_MAX;
    if (omitted > 0) rows.push({ queue, depth: depth + 1, parent: false, open, omitted });
  }
  for (const root of childrenOf.get("") ?? []) visit(root, 0);
  return { rows: rows.slice(0, ROWS_MAX), cut: rows.length > ROWS_MAX };
}

/**
 * What each queue holds beyond its guarantee, by name. A parent without one borrows only what its children do, and
 * the root has nobody to borrow from.
 * @param {Queue[]} queues @param {string} resource
 */
export function borrowing(queues, resource) {
  /** @type {Map<string, number>} */
  const borrowed = new Map();
  for (const { name, requested, guaranteed } of queues.toReversed()) {
    const beyond = Math.max(0, (requested[resource] ?? 0) - (guaranteed[resource] ?? 0));
    const own = guaranteed[resource] ? beyond : (borrowed.get(name) ?? beyond);
    borrowed.set(name, own).set(parentOf(name), (borrowed.get(parentOf(name)) ?? 0) + own);
  }
  return borrowed.set("root", 0);
}
