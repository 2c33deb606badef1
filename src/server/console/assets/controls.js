// Controls that each set one parameter of the address. All of them go back to a list's first page.

import { h } from "./dom.js";
import { change, hrefWith } from "./route.js";
import { notePageTurn } from "./scroll.js";

/** A search is sent once typing has paused for so long. */
const TYPING_PAUSE_MS = 150;

/** @param {string} parameter @param {string} value */
const set = (parameter, value) => change({ [parameter]: value, cursor: null });

/** @param {Route} route @param {string} parameter @param {string} label */
export function searchBox(route, parameter, label, placeholder = label) {
  /** @param {Event} event */
  const oninput = (event) => {
    const box = /** @type {HTMLInputElement} */ (event.target);
    const typed = box.value;
    setTimeout(() => box.isConnected && box.value === typed && set(parameter, typed), TYPING_PAUSE_MS);
  };
  const value = route.query[parameter] ?? "";
  return h("input", {
    key: parameter,
    name: parameter,
    type: "search",
    "aria-label": label,
    placeholder,
    autocomplete: "off",
    spellcheck: "false",
    value,
    oninput,
  });
}

/** @param {string} label @param {string} parameter @param {string} value @param {[string, string][]} options */
export function select(label, parameter, value, options) {
  /** @param {Event} event */
  const onchange = (event) => set(parameter, /** @type {HTMLSelectElement} */ (event.target).value);
  // A link may name a choice that is no longer on offer.
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  const choices = all.map(([each, text]) => h("option", { key: each, value: each }, text));
  return h(
    "label.field",
    { key: parameter },
    h("span", {}, label),
    h("select", { name: parameter, "aria-label": label, value, onchange }, choices),
  );
}

/** A row of buttons, of which one is pressed. @param {string} label @param {string} parameter @param {string} value @param {[string, Child][]} options */
export function choice(label, parameter, value, options) {
  const buttons = options.map(([each, text]) =>
    h(
      "button",
      { key: each, type: "button", "aria-pressed": String(each === value), onclick: () => set(parameter, each) },
      text,
    ),
  );
  return h("div.choice", { key: parameter, role: "group", "aria-label": label }, buttons);
}

/** @param {string} label @param {boolean} checked @param {Changes} changes what a click does */
export function checkbox(label, checked, changes) {
  return h(
    "label.field",
    { key: label },
    h("input", { type: "checkbox", checked, onchange: () => change(changes) }),
    label,
  );
}

/** Links to the pages on either side, each with its change of the query. @param {string} place @param {[string, Changes | null][]} turns */
export function pager(place, turns) {
  /** @param {Event} event */
  const onclick = (event) => notePageTurn(/** @type {Element} */ (event.target).closest(".card"));
  const links = turns.map(([text, changes]) => {
    // With a `tabindex`, a link keeps the focus when the last page takes its address away.
    const state = { "aria-disabled": String(!changes), tabindex: changes ? 0 : -1 };
    return h("a.button", { key: text, href: changes && hrefWith(changes), onclick, ...state }, text);
  });
  return h("div.pager", {}, h("span.muted", {}, place), turns.some(([, changes]) => changes) && links);
}

/** The resource that the address names, or cpu. @param {string | undefined} name @param {Context} context */
export function chosenResource(name, context) {
  return context.resources.find((each) => each.name === name) ?? context.resources[0];
}

/** Offers the resources that some node has. @param {Route} route @param {Context} context */
export function resourceSelect(route, context) {
  const present = context.resources.filter(({ name }) => context.partitions.some(({ capacity }) => capacity[name] > 0));
  return select(
    "Resource",
    "resource",
    route.query.resource || "cpu",
    present.map(({ name }) => [name, name]),
  );
}

/** Nothing, where there is only one. @param {string} value @param {Context} context @param {boolean} orAll */
export function partitionSelect(value, context, orAll) {
  /** @type {[string, string][]} */
  const names = context.partitions.map(({ name }) => [name, name]);
  return names.length > 1 && select("Partition", "partition", value, orAll ? [["", "all"], ...names] : names);
}
