// The legend, which is also where a class is chosen to paint, shown alone, or added.

import { classIndex, classes } from "./classes.js";
import { byId, element, icon, setText, swatch } from "./dom.js";
import { showFault, toast } from "./notices.js";
import { address, send } from "./server.js";
import { state, update, watch } from "./state.js";
import { chooseClass } from "./tools.js";

const rows = [];

function makeRow({ name, colour }, index) {
  const choice = element("input", { type: "radio", name: "class", ariaLabel: name, onclick: () => chooseClass(index) });
  const shares = [0, 1].map(() => element("span", { className: "share" }));
  const label = element("label", { className: "choice", title: name });
  label.append(choice, swatch(colour), element("span", { className: "clipped" }, name), ...shares);
  const eye = element("button", { className: "icon", ariaLabel: `Show only ${name}` }, icon("eye"));
  eye.title = "Show only this class. With Shift, add it to those shown.";
  eye.onclick = (event) => toggleOnly(index, event.shiftKey);
  const root = element("li", {}, label, eye);
  byId("legend").append(root);
  return { root, choice, shares, eye };
}

export function toggleOnly(index, keepOthers = false) {
  const only = new Set([...state.only].filter((other) => keepOthers || other === index));
  if (!only.delete(index)) only.add(index);
  update({ only, layer: "classes" });
}

export const stepClass = (step) => chooseClass((state.chosenClass + step + classes.length) % classes.length);

const shareText = (share) => (!share ? "" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

function draw() {
  const { results, only, tool, chosenClass } = state;
  const isPainting = tool === "brush" || tool === "fill";
  classes.forEach((one, index) => {
    const { root, choice, shares, eye } = (rows[index] ??= makeRow(one, index));
    const values = results.map((result) => result?.shares?.get(one.name));
    shares.forEach((cell, pane) => {
      cell.hidden = pane >= results.length;
      setText(cell, shareText(values[pane]));
    });
    choice.checked = isPainting && index === chosenClass;
    eye.ariaPressed = String(only.has(index));
    eye.tabIndex = index === chosenClass || only.has(index) ? 0 : -1; // or Tab would stop at every class
    root.classList.toggle("absent", !values.some(Boolean));
    root.classList.toggle("concealed", only.size > 0 && !only.has(index));
  });
  byId("show-all").hidden = !only.size;
  byId("classes-hint").hidden = only.size > 0 || isPainting;
}

async function addClass(event) {
  event.preventDefault();
  const field = byId("new-class-name");
  try {
    const found = await send("POST", address("classes"), { name: field.value });
    if (classes.some(({ name }) => name === found.name)) toast(`That class is there already, as ${found.name}.`);
    chooseClass(classIndex(found));
    field.value = "";
    byId("stage").focus();
  } catch (error) {
    showFault(error);
  }
}

export function startLegend() {
  byId("new-class").onsubmit = addClass;
  byId("show-all").onclick = () => update({ only: new Set() });
  watch(["classesVersion", "results", "only", "tool", "chosenClass"], draw);
  watch(["chosenClass"], () => rows[state.chosenClass]?.root.scrollIntoView({ block: "nearest" }));
}
