// Builds the page's elements. Strings only ever become text nodes, never markup.

export const find = (selector, parent = document) => parent.querySelector(selector);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Gives a node the colour that the style sheet has for a tier or a reason. */
export function coloured(name, node) {
  node.dataset.colour = name;
  return node;
}

/** Gives a node its share of a flex container. */
export function weighted(weight, node) {
  node.style.flexGrow = weight;
  return node;
}

export function titled(title, node) {
  node.title = title;
  return node;
}

/** Gives a node the glossary's sentence on a tier or a reason as its tooltip. */
export const explained = (name, node) => titled(find(`#glossary [data-colour="${name}"] dd`)?.textContent ?? "", node);

/** An entry of a legend. */
export const swatch = (colour, label, value = "") =>
  explained(colour, coloured(colour, element("li", "", label, element("b", "", value))));
