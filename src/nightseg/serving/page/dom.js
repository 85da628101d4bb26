// Finding and making elements. Text goes in as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#icon-${name}`);
  svg.append(use);
  return svg;
}

export const cssColour = (colour) => `rgb(${colour.join(" ")})`;

export function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = cssColour(colour);
  return made;
}

// Only a change touches the element, or a screen reader would say a status again at every poll.
export function setText(target, text, className = target.className) {
  if (target.textContent !== text) target.textContent = text;
  target.className = className;
}
