// Building and updating elements. Strings only ever become text nodes, so
// nothing that a run named or printed can turn into markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * Attributes, and listeners under keys such as "onclick". True sets an empty
 * attribute; false, null and undefined set none.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Props
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props} [props]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), value);
    } else if (value === true) {
      element.setAttribute(name, "");
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Makes the content of parent look like children, touching only what differs,
 * so that focus, selected text and scroll positions survive.
 *
 * An element stays if its tag, first class and "data-key" do, and keeps its
 * listeners, so its key must name whatever they act on. A long-lived child,
 * such as a table, is left as it is if it has a key or a class of its own.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const reused = new Set(wanted);
  const shapes = new Set(wanted.map(shape));
  let at = parent.firstChild;
  for (const node of wanted) {
    // Dropping what has gone first lets its later siblings stay where they are.
    while (at && !reused.has(at) && !shapes.has(shape(at))) {
      const next = at.nextSibling;
      at.remove();
      at = next;
    }
    if (at === node) {
      at = at.nextSibling;
    } else if (at && !reused.has(at) && !node.isConnected && shape(at) === shape(node)) {
      become(at, node);
      at = at.nextSibling;
    } else {
      parent.insertBefore(node, at);
    }
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

/**
 * @param {Child[]} children
 * @returns {Node[]}
 */
function nodes(children) {
  return children.flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? document.createTextNode(child) : child;
  });
}

/**
 * What two nodes must share for one to become the other.
 * @param {Node} node
 */
function shape(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.classList.item(0)} ${node.getAttribute("data-key")}`;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function become(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patch(shown, ...wanted.childNodes);
}

/**
 * An element of index.html.
 * @param {string} id
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`The page has no element "${id}".`);
  return element;
}
