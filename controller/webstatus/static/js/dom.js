// Builds elements and updates them in place. Text only ever becomes text nodes, so no name can be markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const asNode = (child) => (child instanceof Node ? child : document.createTextNode(child));

/** As in el("a.quiet", {href}, "text"). The attributes may be left out; `style` is an object, set through the CSSOM. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ").trim();
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Makes `parent` look as if it had these children, touching only what differs, so focus and selection stay. */
export function show(parent, ...children) {
  const old = new Map();
  for (const node of parent.childNodes) {
    if (!old.has(identity(node))) old.set(identity(node), []);
    old.get(identity(node)).push(node);
  }
  const wanted = present(children).map(asNode).map((node) => update(old.get(identity(node))?.shift(), node));
  for (const unused of old.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, fresh) {
  if (!old) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // what is unfolded is the reader's choice
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (old[name] !== fresh[name]) old[name] = fresh[name];
  show(old, [...fresh.childNodes]);
  return old;
}

/** The daemon's messages put commands in backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
