// The plain controls, each of which stands for one value of the state.

import { fittingBrightening } from "./compositing.js";
import { byId, element, setText } from "./dom.js";
import { stepInList } from "./navigation.js";
import { state, update, watch } from "./state.js";

const MODEL_GROUPS = { given: "Given", taught: "Taught here", bundled: "Bundled" };

function bindRadios(key) {
  for (const radio of document.getElementsByName(key)) {
    radio.onchange = () => update({ [key]: radio.value });
    watch([key], () => (radio.checked = state[key] === radio.value));
  }
}

function bind(id, key, property) {
  byId(id).addEventListener("input", () => update({ [key]: byId(id)[property] }));
  watch([key, "models"], () => (byId(id)[property] = state[key]));
}

function listModels() {
  const groups = () =>
    Object.entries(MODEL_GROUPS).flatMap(([kind, label]) => {
      const options = state.models
        .filter((model) => model.kind === kind)
        .map(({ label, name }) => new Option(label, name));
      return options.length ? [element("optgroup", { label }, ...options)] : [];
    });
  byId("model").replaceChildren(...groups());
  byId("other-model").replaceChildren(new Option("none", ""), ...groups());
}

// Each file gets the brightening that suits it, until the person sets their own.
function brightenAutomatically() {
  let source = null;
  let isAutomatic = true;
  byId("brightening").addEventListener("input", () => (isAutomatic = false));
  watch(["frame"], () => {
    if (!isAutomatic || !state.frame?.picture || state.frame.source === source) return;
    source = state.frame.source;
    update({ brightening: fittingBrightening(state.frame.brightness) });
  });
}

export function resizeBrush(factor) {
  const slider = byId("brush-size");
  const size = (factor > 1 ? Math.ceil : Math.floor)(state.brushSize * factor);
  update({ brushSize: Math.min(Math.max(size, slider.min), slider.max) });
}

export function startControls() {
  ["order", "tool", "layer"].forEach(bindRadios);
  watch(["models"], listModels);
  bind("model", "model", "value");
  bind("other-model", "otherModel", "value");
  bind("opacity", "opacity", "valueAsNumber");
  bind("brightening", "brightening", "valueAsNumber");
  bind("brush-size", "brushSize", "valueAsNumber");
  bind("outlines", "outlines", "checked");
  bind("marks-shown", "marksShown", "checked");
  brightenAutomatically();
  byId("previous").onclick = () => stepInList(-1);
  byId("next").onclick = () => stepInList(1);
  watch(["sources"], () => (byId("previous").disabled = byId("next").disabled = state.sources.size === 0));
  watch(["workspace"], () => {
    if (!state.workspace) return;
    setText(byId("title"), state.workspace.title);
    document.title = `${state.workspace.title} · nightseg`;
  });
}
