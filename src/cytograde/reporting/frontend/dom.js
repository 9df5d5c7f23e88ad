// DOM construction. Text is always inserted as text nodes, so a name is never parsed as markup.

const SVG_TAGS = new Set(["svg", "circle", "image", "path", "polygon", "text"]);

export const getElement = (id) => document.getElementById(id);

// Falsy children are skipped, so that `condition && child` works.
const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

export function createTable(header, rows) {
  const createRow = (tag, values) =>
    createElement(
      "tr",
      {},
      values.map((value) => createElement(tag, {}, value)),
    );
  return createElement(
    "table",
    {},
    createRow("th", header),
    rows.map((values) => createRow("td", values)),
  );
}

// Long file names usually differ at the end, so the start is what gets truncated.
export function createName(name) {
  return createElement("span", { class: "name", title: name }, createElement("bdi", {}, name));
}

// A notice replaces the previous one with the same `key`. `action` is a button's [label, handler].
export function showNotice(key, text, action) {
  hideNotice(key);
  const runAction = () => {
    hideNotice(key);
    action[1]();
  };
  const notice = createElement(
    "p",
    { id: `notice-${key}` },
    createElement("span", {}, text),
    action && createElement("button", { onclick: runAction }, action[0]),
    createElement("button", { "aria-label": "Dismiss", onclick: () => hideNotice(key) }, "×"),
  );
  getElement("notices").append(notice);
}

export function hideNotice(key) {
  getElement(`notice-${key}`)?.remove();
}

export function openDialog(className, buttons, ...content) {
  const dialog = getElement("dialog");
  const closeButton = createElement("button", { onclick: () => dialog.close() }, "Close");
  dialog.className = className;
  setChildren(
    dialog,
    createElement("div", { class: "dialog-buttons" }, buttons, closeButton),
    content,
  );
  if (!dialog.open) dialog.showModal();
}
