// All that chooses what is shown is in the address, so any view can be shared as a link.

/** Tells the console to load and draw again (`refresh`), or only to draw (`repaint`). */
export const signals = new EventTarget();
export const refresh = () => signals.dispatchEvent(new Event("refresh"));
export const repaint = () => signals.dispatchEvent(new Event("repaint"));

/** @returns {Route} */
export function currentRoute() {
  const [, path = "", query = ""] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [section, ...rest] = path.split("/");
  return { section, name: decoded(rest.join("/")), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** A link that was cut short may end in half an escape. @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Leaves out what is empty. @param {Changes} query */
export function queryString(query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

/** @param {string} section @param {Changes} query */
export function href(section, query = {}, name = "") {
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${queryString(query)}`;
}

/** The query that each section's list last had. @type {Map<string, Route["query"]>} */
const lastQueries = new Map();

/** @param {Route} route */
export function rememberList({ section, name, query }) {
  if (!name) lastQueries.set(section, query);
}

export const forgetLists = () => lastQueries.clear();

/** The way back from an item to its list, with the filters and the page that the list had. @param {string} section */
export const listHref = (section) => href(section, lastQueries.get(section));

/** The present address with a changed query. @param {Changes} changes */
export function hrefWith(changes) {
  const { section, name, query } = currentRoute();
  return href(section, { ...query, ...changes }, name);
}

/** Changes the query without a new step in the browser's history. @param {Changes} changes */
export function change(changes) {
  history.replaceState(history.state, "", hrefWith(changes));
  refresh();
}
