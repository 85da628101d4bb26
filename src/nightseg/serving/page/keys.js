// Keyboard shortcuts, and the dialog that lists them.

import { togglePlaying } from "./clip.js";
import { resizeBrush } from "./controls.js";
import { byId, element } from "./dom.js";
import { stepClass, toggleOnly } from "./legend.js";
import { stepInList, stepInTime } from "./navigation.js";
import { holdSpace, nudgePointer, pickClass, pressWithKey } from "./pointer.js";
import { state, update } from "./state.js";
import { clear, redo, undo } from "./tools.js";
import { zoomIn, zoomOut, zoomToFit } from "./viewport.js";

const NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };
const ALIASES = { "=": "+", "Ctrl+Y": "Ctrl+Shift+Z" };
const BRUSH_STEP = 1.25;

const set = (key, value) => () => update({ [key]: value });
const toggle = (key) => () => update({ [key]: !state[key] });
const bySeconds = (seconds) => () => stepInTime(seconds * Math.ceil(state.frame?.clip?.rate ?? 1));

// For each group: what the keys do, and each key's action.
const SHORTCUTS = {
  Looking: [
    ["Previous, next in the list", { "↑": () => stepInList(-1), "↓": () => stepInList(1) }],
    ["Previous, next frame", { "←": () => stepInTime(-1), "→": () => stepInTime(1) }],
    ["A second back, on", { "Shift+←": bySeconds(-1), "Shift+→": bySeconds(1) }],
    ["Play or pause a clip", { P: togglePlaying }],
    [
      "Classes, confidence, picture",
      { 1: set("layer", "classes"), 2: set("layer", "confidence"), 3: set("layer", "picture") },
    ],
    ["Only the chosen class", { O: () => toggleOnly(state.chosenClass) }],
    ["Outlines, your marks", { L: toggle("outlines"), M: toggle("marksShown") }],
    ["Zoom in, out, to fit", { "+": zoomIn, "-": zoomOut, 0: zoomToFit }],
    ["Hold to drag the picture", { Space: () => holdSpace() }],
    ["This list", { "?": () => byId("keys").showModal() }],
  ],
  Correcting: [
    [
      "Brush, fill, erase, move",
      { B: set("tool", "brush"), F: set("tool", "fill"), E: set("tool", "eraser"), H: set("tool", "move") },
    ],
    ["Smaller, larger brush", { "[": () => resizeBrush(1 / BRUSH_STEP), "]": () => resizeBrush(BRUSH_STEP) }],
    ["Previous, next class", { ",": () => stepClass(-1), ".": () => stepClass(1) }],
    ["Take the pointer's class", { I: pickClass }],
    ["New class", { N: () => byId("new-class-name").focus() }],
    ["Undo", { "Ctrl+Z": undo }],
    ["Redo", { "Ctrl+Shift+Z": redo }],
    ["Clear this frame's marks", { Delete: clear }],
    [
      "Move the pointer",
      {
        W: () => nudgePointer(0, -1),
        A: () => nudgePointer(-1, 0),
        S: () => nudgePointer(0, 1),
        D: () => nudgePointer(1, 0),
      },
    ],
    ["Hold to use the tool", { Enter: pressWithKey }],
  ],
};
const ACTIONS = Object.assign(
  {},
  ...Object.values(SHORTCUTS)
    .flat()
    .map(([, actions]) => actions),
);

function keyName(event) {
  const key = NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const withCtrl = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const withShift = event.shiftKey && (withCtrl || event.key.startsWith("Arrow"));
  const name = `${withCtrl ? "Ctrl+" : ""}${withShift ? "Shift+" : ""}${key}`;
  return ALIASES[name] ?? name;
}

// A control that the keyboard is on keeps the keys that it needs.
function belongsToControl({ target, key }, isTabbing) {
  if (document.querySelector("dialog[open]") || target.matches("input:not([type]), select")) return true;
  if (key.startsWith("Arrow")) return isTabbing && target.matches("input[type=range], input[type=radio]");
  return (key === " " || key === "Enter") && isTabbing && target.matches("button, input, a");
}

function listShortcuts() {
  for (const [title, shortcuts] of Object.entries(SHORTCUTS)) {
    const terms = shortcuts.flatMap(([words, actions]) => [
      element(
        "dt",
        {},
        ...Object.keys(actions)
          .sort(digitsLast)
          .map((key) => element("kbd", {}, key)),
      ),
      element("dd", {}, words),
    ]);
    byId("key-groups").append(element("section", {}, element("h3", {}, title), element("dl", {}, ...terms)));
  }
}

// An object lists its digit keys first, whatever order they were written in.
const digitsLast = (one, other) => /\d/.test(one) - /\d/.test(other);

export function startKeys() {
  let isTabbing = true; // false once a click has moved the focus, which should not capture the arrows
  listShortcuts();
  byId("open-keys").onclick = ACTIONS["?"];
  addEventListener("pointerdown", () => (isTabbing = false));
  for (const select of document.querySelectorAll(".top select")) {
    select.addEventListener("change", () => isTabbing || select.blur());
  }
  addEventListener("keydown", (event) => {
    if (!event.key) return; // a browser's autofill
    if (event.key === "Tab") isTabbing = true;
    if (event.key === "Escape" && event.target.id === "new-class-name") byId("stage").focus();
    const action = ACTIONS[keyName(event)];
    const isBrowsers = event.altKey && event.key.startsWith("Arrow");
    if (!action || isBrowsers || belongsToControl(event, isTabbing)) return;
    event.preventDefault();
    action();
  });
}
