// Helpers for adding elements to pages that React renders. React's own elements are never removed.

// Strings among `children` become text nodes, so user text is never parsed as markup.
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const renderedHtml = new WeakMap(); // by container

// Replaces the children of `container` only if they differ, which preserves focus and selection.
export function updateChildren(container, children) {
  const html = children.map(child => child.outerHTML ?? child).join();
  if (renderedHtml.get(container) === html) return;
  renderedHtml.set(container, html);
  container.replaceChildren(...children);
}

// Keeps `children` in an element of class `className` at the end of `parent`.
export function updateAddition(parent, className, children) {
  const container = parent.querySelector(`:scope > .${className}`) ??
    parent.appendChild(createElement("div", {className}));
  updateChildren(container, children);
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Returns the study id and the page name in the URL, which are undefined outside a study's pages.
export function parseLocation() {
  const [, studyId, pageName] = location.pathname.match(/\/studies\/(\d+)\/?(\w*)/) ?? [];
  const trialNumbers = new URLSearchParams(location.search).get("numbers")?.match(/\d+/g) ?? [];
  return {studyId, pageName, trialNumbers: trialNumbers.map(Number)};
}
