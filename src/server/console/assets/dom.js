// Describes elements, and brings the document into line with a description. A string only ever becomes a text
// node, and what has not changed is not touched, so focus, selection and scrolling outlast an update.

const SVG_TAGS = new Set(["svg", "path", "circle"]);

/** What each element was last given. @type {WeakMap<Node, Shape>} */
const shapes = new WeakMap();

/** What must wait until the whole update is in the document. @type {(() => void)[]} */
const afterwards = [];

/**
 * `tag` may have classes, as in `td.number`. Beside HTML's attributes there are `key`, which tells siblings apart,
 * `onEVENT`, `style` as an object, and `adopt`: a function that gets the element after each update and owns its content.
 * @param {string} tag @param {Attributes} attributes @param {...Child} children @returns {Shape}
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag: name, attributes: { ...attributes, class: all || null }, children: flatten(children) };
}

/** @param {Element} parent @param {...Child} children */
export function render(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, flatten(children));
  // An element that moves among its siblings loses the focus.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
  for (const work of afterwards.splice(0)) work();
}

/** @param {Child} child @returns {(Shape | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return child ? [child] : [];
}

/** @param {Shape | string | undefined} shape */
function identity(shape) {
  return typeof shape === "object" ? `${shape.tag} ${shape.attributes.key ?? shape.attributes.class}` : "";
}

/** @param {Element} parent @param {(Shape | string)[]} children */
function reconcile(parent, children) {
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(shapes.get(node)));
  const nodes = children.map((child) => spare.get(identity(child))?.shift() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [position, node] of nodes.entries()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    const child = children[position];
    if (typeof child === "string") rewrite(/** @type {Text} */ (node), child);
    else update(/** @type {HTMLElement} */ (node), child);
  }
}

/** @param {Shape | string} child @returns {ChildNode} */
function create(child) {
  if (typeof child === "string") return document.createTextNode(child);
  if (SVG_TAGS.has(child.tag)) return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
  return document.createElement(child.tag);
}

/** Replaces only the part that differs, so a selection of the rest stays. @param {Text} node @param {string} text */
function rewrite(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

/** @param {HTMLElement} element @param {Shape} shape */
function update(element, shape) {
  const [old, { attributes }] = [shapes.get(element)?.attributes ?? {}, shape];
  shapes.set(element, shape);
  const { adopt } = attributes;
  if (typeof adopt === "function") afterwards.push(() => adopt(element));
  else reconcile(element, shape.children);
  for (const name of Object.keys({ ...old, ...attributes })) {
    if (name !== "key" && name !== "adopt" && old[name] !== attributes[name]) assign(element, name, attributes[name]);
  }
}

/** @param {HTMLElement} element @param {string} name @param {unknown} value */
function assign(element, name, value) {
  if (name === "style") {
    // Unlike the attribute, this is allowed by the content security policy.
    for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
  } else if (name.startsWith("on") || name === "value" || name === "checked") {
    if (name !== "value" || Reflect.get(element, name) !== value || element instanceof HTMLOptionElement) {
      Reflect.set(element, name, value ?? null);
    }
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}
