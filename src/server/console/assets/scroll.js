// Where the scroll position and the focus are after a move. The browser would restore a position before the page has loaded.

import { listHref } from "./route.js";

/** The positions of older addresses are forgotten. */
const ADDRESSES_MAX = 200;

/** Where each address was left, and the link that had the focus. @type {Map<string, { top: number, link?: string | null }>} */
const positions = new Map();

/** The address whose content the window shows, if it has loaded. @type {string | undefined} */
let settled;

/** What is to happen once the next content is drawn. @type {(() => void) | undefined} */
let pending;

/** The list whose pager was clicked. @type {Element | null} */
let turned = null;

history.scrollRestoration = "manual";

/** @param {{ top?: number, link?: string | null }} position */
function restore({ top = 0, link }) {
  pending = () => {
    scrollTo(0, top);
    const same = link && document.querySelector(`main a[href="${CSS.escape(link)}"]`);
    if (same instanceof HTMLElement) same.focus({ preventScroll: true });
  };
}

/** Call it when a link, Back or Forward has changed the address. @param {Route} from @param {Route} to */
export function noteMove(from, to) {
  if (settled !== undefined) {
    positions.delete(settled);
    positions.set(settled, { top: scrollY, link: document.activeElement?.getAttribute("href") });
    if (positions.size > ADDRESSES_MAX) positions.delete([...positions.keys()][0]);
  }
  const list = turned;
  [settled, turned] = [undefined, null];
  // Only an entry of the history that was shown before has a state.
  const returns = history.state !== null || (from.name !== "" && location.hash === listHref(from.section));
  if (returns) restore(positions.get(location.hash) ?? history.state ?? {});
  else if (from.section !== to.section || from.name !== to.name) restore({});
  else if (list) pending = () => list.getBoundingClientRect().top < 0 && list.scrollIntoView();
}

/** The next page of a list is read from its first row. @param {Element | null} list */
export function notePageTurn(list) {
  turned = list;
}

/** Call it when what the address names is drawn. */
export function settle() {
  pending?.();
  [settled, pending] = [location.hash, undefined];
  if (history.state === null) history.replaceState({}, "");
}

/** For a reload, and for a tab that the browser discards. */
function save() {
  if (settled === location.hash) history.replaceState({ top: scrollY }, "");
}

if (history.state?.top) restore(history.state);
addEventListener("beforeunload", save);
document.addEventListener("visibilitychange", save);
