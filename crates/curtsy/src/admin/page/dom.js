// Building the page. Strings only ever become text nodes, so nothing that a site sends can become markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Changes only what differs, so that focus, selected text and scroll positions outlast a refresh.
 * @param {Node} parent
 * @param {(Node | string)[]} children
 */
export function show(parent, children) {
  children.forEach((child, n) => {
    const [old, fresh] = [parent.childNodes[n], typeof child === "string" ? new Text(child) : child];
    if (!old) parent.appendChild(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old instanceof Element && fresh instanceof Element && old.tagName === fresh.tagName) imitate(old, fresh);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function imitate(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, [...fresh.childNodes]);
}
