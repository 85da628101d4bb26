// The panes that show the frame, one for each model, and what stands in for them when there is none.

import { CONFIDENCE_RAMP, composite, lineWidth, makeStyle } from "./compositing.js";
import { byId, cssColour, element, setText } from "./dom.js";
import { isLoaded } from "./loading.js";
import { frameKey, modelLabel, shownModels, state, watch } from "./state.js";
import { view } from "./viewport.js";
import { frameName, percent } from "./words.js";

export const panes = [...document.querySelectorAll(".pane")].map((root) => {
  const canvas = root.querySelector("canvas");
  const [caption, pointer] = [root.querySelector("figcaption"), root.querySelector(".pointer")];
  return { root, canvas, caption, pointer, context: canvas.getContext("2d"), image: null };
});

let style;
let stale = null; // the box to draw at the next animation frame

// Without a box, all of the frame.
export function redraw(box = { left: 0, top: 0, right: Infinity, bottom: Infinity }) {
  if (!stale) requestAnimationFrame(draw);
  const { left, top, right, bottom } = stale ?? box;
  stale = {
    left: Math.min(left, box.left),
    top: Math.min(top, box.top),
    right: Math.max(right, box.right),
    bottom: Math.max(bottom, box.bottom),
  };
}

function draw() {
  const [{ frame, results }, asked] = [state, stale];
  stale = null;
  byId("stage").ariaBusy = String(!state.workspace || Boolean(state.wanted && !isLoaded()));
  if (!frame?.picture) return;
  const { width, height } = frame;
  const reach = lineWidth(frame); // of a change, through the edges drawn around it
  const [left, top] = [Math.max(asked.left - reach, 0), Math.max(asked.top - reach, 0)];
  const [right, bottom] = [Math.min(asked.right + reach, width), Math.min(asked.bottom + reach, height)];
  panes.slice(0, results.length).forEach((pane, index) => {
    if (pane.image?.width !== width || pane.image.height !== height) {
      pane.image = new ImageData(width, height);
      Object.assign(pane.canvas, { width, height });
    }
    composite(pane.image.data, frame, results[index], style, { left, top, right, bottom });
    pane.context.putImageData(pane.image, 0, 0, left, top, right - left, bottom - top);
  });
}

function placeCanvases() {
  for (const { canvas } of panes) {
    canvas.style.transform = `translate(${view.left}px, ${view.top}px) scale(${view.scale})`;
    canvas.classList.toggle("magnified", view.scale >= 4);
  }
}

function showCaptions() {
  panes.forEach(({ root, caption }, index) => {
    const [model, result] = [shownModels()[index], state.results[index]];
    root.hidden = index > 0 && !model;
    if (!model) return;
    const note = result?.fault ?? (result ? `${percent(result.confidence)} sure` : "segmenting…");
    caption.replaceChildren(modelLabel(model), element("span", { className: result?.fault ? "bad" : "muted" }, note));
  });
}

function placeholderText() {
  const { workspace, wanted, frame } = state;
  if (!workspace) return ["Starting…", ""];
  if (!wanted)
    return ["Drop pictures or clips here", `The folder “${workspace.title}” has none. You can also use Add files.`];
  if (!frame) return ["Opening…", frameName(wanted)];
  return frame.fault && [`${frameName(frame)} cannot be shown`, frame.fault];
}

function showPlaceholder() {
  const [placeholder, text] = [byId("placeholder"), placeholderText()];
  placeholder.hidden = !text;
  if (text) text.forEach((line, index) => setText(placeholder.children[index], line));
  const { frame, wanted } = state;
  setText(byId("frame-name"), frame ? frameName(frame) : "");
  byId("stage").classList.toggle("behind", Boolean(wanted) && frame?.key !== frameKey(wanted) && !state.playing);
}

export function startStage() {
  const ramp = CONFIDENCE_RAMP.map(([, ...colour]) => cssColour(colour));
  byId("scale").querySelector("i").style.background = `linear-gradient(to right, ${ramp.join()})`;
  watch(["layer"], () => (byId("scale").hidden = state.layer !== "confidence"));
  watch(["layer", "opacity", "brightening", "outlines", "marksShown", "only", "classesVersion"], () => {
    style = makeStyle(state);
    redraw();
  });
  watch(["workspace", "frame", "results"], () => redraw());
  watch(["wanted", "results"], () => state.wanted && !isLoaded() && (byId("stage").ariaBusy = "true"));
  watch(["results", "models"], showCaptions);
  watch(["workspace", "wanted", "frame"], showPlaceholder);
  watch(["viewVersion"], placeCanvases);
}
