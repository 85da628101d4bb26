// The pointer on the stage, moved by a mouse, a pen, a finger or the keyboard, and what lies under it.

import { NO_CLASS, classes } from "./classes.js";
import { byId, cssColour, element, swatch } from "./dom.js";
import { panes } from "./stage.js";
import { state, watch } from "./state.js";
import { beginStroke, chooseClass, pixelAt } from "./tools.js";
import { moveBy, toPicture, view, zoomBy } from "./viewport.js";
import { percent } from "./words.js";

const SMALL_RING = 12;
const LEAST_KEY_STEP = 4;
const ZOOM_PER_WHEEL_PIXEL = 0.002;

const stage = byId("stage");
let pointer = null; // { x, y } in the pane of index `pane`; `byKeys` if the keyboard put it there
let drag = null; // { id, stroke }, without a stroke if it moves the picture
let isSpaceHeld = false;

const activeTool = () => (isSpaceHeld || (drag && !drag.stroke) ? "move" : state.tool);
const canDraw = () => activeTool() !== "move" && Boolean(state.frame?.picture);

function locate(event) {
  const pane = drag
    ? pointer.pane
    : Math.max(
        panes.findIndex(({ root }) => root.contains(event.target)),
        0,
      );
  const { left, top } = panes[pane].root.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top, pane };
}

function press(event) {
  if (drag || event.button > 1 || !state.frame?.picture) return;
  pointer = locate(event);
  if (event.altKey) return pickClass();
  stage.setPointerCapture(event.pointerId);
  drag = {
    id: event.pointerId,
    stroke: event.button === 0 && canDraw() && beginStroke(toPicture(pointer), pointer.pane),
  };
  show();
}

function move(event) {
  if (drag && drag.id !== event.pointerId) return;
  const [last, next] = [pointer, locate(event)];
  // The browser reports one move a frame. The points between keep a quick curve round.
  const steps = [...(event.getCoalescedEvents?.() ?? []).map(locate), next];
  if (drag?.stroke) steps.forEach((step) => drag.stroke.lineTo(toPicture(step)));
  else if (drag) moveBy(next.x - last.x, next.y - last.y);
  pointer = next;
  show();
}

function release(id) {
  if (drag?.id !== id) return;
  const { stroke } = drag;
  drag = null;
  if (stroke) stroke.end();
  show();
}

function zoomWithWheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 16 : 1) * (event.ctrlKey ? 4 : 1); // Ctrl is how a pinch arrives
  zoomBy(Math.exp(-ZOOM_PER_WHEEL_PIXEL * pixels), locate(event));
}

// With the keyboard. At the pane's edge, the picture moves instead.
export function nudgePointer(across, down) {
  if (drag && drag.id !== "key") return;
  const { x, y, pane } = pointer ?? { x: view.paneWidth / 2, y: view.paneHeight / 2, pane: 0 };
  const step = pointer ? Math.max(state.brushSize / 2, LEAST_KEY_STEP) : 0;
  const [wantedX, wantedY] = [x + across * step, y + down * step];
  const inside = (value, side) => Math.min(Math.max(value, 0), side);
  pointer = { x: inside(wantedX, view.paneWidth), y: inside(wantedY, view.paneHeight), pane, byKeys: true };
  moveBy(pointer.x - wantedX, pointer.y - wantedY);
  drag?.stroke.lineTo(toPicture(pointer));
  stage.focus();
  show();
}

// Enter is the keyboard's mouse button.
export function pressWithKey() {
  if (!drag && pointer && canDraw()) drag = { id: "key", stroke: beginStroke(toPicture(pointer), pointer.pane) };
}

export function holdSpace(isHeld = true) {
  isSpaceHeld = isHeld;
  show();
}

function underPointer() {
  const pixel = pointer && state.frame?.picture ? pixelAt(toPicture(pointer)) : null;
  if (pixel === null) return {};
  const result = state.results[pointer.pane];
  const [mark, guess] = [state.frame.marks.mask[pixel], result?.mask?.[pixel] ?? NO_CLASS];
  if (mark !== NO_CLASS && state.marksShown) return { index: mark, note: "your mark" };
  if (guess === NO_CLASS) return {};
  return { index: guess, note: result.confidenceMap ? `${percent(result.confidenceMap[pixel] / 255)} sure` : "" };
}

export function pickClass() {
  const { index } = underPointer();
  if (index !== undefined) chooseClass(index);
}

function show() {
  const tool = (stage.dataset.tool = activeTool());
  const size = tool === "brush" || tool === "eraser" ? state.brushSize : SMALL_RING;
  const colour = tool === "brush" || tool === "fill" ? classes[state.chosenClass]?.colour : null;
  panes.forEach(({ pointer: ring }, pane) => {
    // In the other pane, the ring shows the same place.
    ring.hidden = !pointer || (tool === "move" && pane === pointer.pane && !pointer.byKeys);
    if (ring.hidden) return;
    ring.style.width = ring.style.height = `${size}px`;
    ring.style.translate = `${pointer.x - size / 2}px ${pointer.y - size / 2}px`;
    ring.style.color = colour ? cssColour(colour) : "transparent";
  });

  const { index, note } = underPointer();
  byId("readout").hidden = index === undefined;
  if (index === undefined) return;
  const remark = note ? [element("span", { className: "muted" }, note)] : [];
  byId("readout").replaceChildren(swatch(classes[index].colour), classes[index].name, ...remark);
}

export function startPointer() {
  stage.addEventListener("pointerdown", press);
  stage.addEventListener("pointermove", move);
  stage.addEventListener("lostpointercapture", (event) => release(event.pointerId));
  stage.addEventListener("pointerup", (event) => release(event.pointerId));
  stage.addEventListener("pointerleave", () => {
    if (!drag) pointer = null;
    show();
  });
  stage.addEventListener("wheel", zoomWithWheel, { passive: false });
  addEventListener("keyup", ({ key }) => {
    if (key === " ") holdSpace(false);
    if (key === "Enter") release("key");
  });
  addEventListener("blur", () => {
    holdSpace(false);
    release("key");
  });
  watch(["tool", "brushSize", "chosenClass", "results", "marksVersion", "viewVersion"], show);
}
