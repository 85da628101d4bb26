// The brush, the fill and the eraser, and undoing them.

import { NO_CLASS } from "./classes.js";
import { byId, setText } from "./dom.js";
import { drawLine, fillRegion } from "./drawing.js";
import { toast } from "./notices.js";
import { hasTrouble, save, unsaved } from "./saving.js";
import { redraw } from "./stage.js";
import { state, update, watch } from "./state.js";
import { view } from "./viewport.js";

const LEAST_RADIUS = 0.71; // it reaches the centre of whichever pixel is under the pointer

// The index of the pixel at a point of the picture, or null outside it.
export function pixelAt({ x, y }) {
  const { width, height } = state.frame ?? {};
  return x >= 0 && y >= 0 && x < width && y < height ? Math.floor(y) * width + Math.floor(x) : null;
}

// Uses the tool at a point of the picture in a pane. Returns a stroke to go on with, and to end.
export function beginStroke(point, pane) {
  const { frame, tool } = state;
  const { marks } = frame;
  const value = tool === "eraser" ? NO_CLASS : state.chosenClass;
  let last = point;
  marks.drawing = true;
  update({ playing: false, marksShown: true });

  function lineTo(next) {
    if (tool === "fill") return;
    redraw(drawLine(marks.mask, frame, last, next, Math.max(state.brushSize / 2 / view.scale, LEAST_RADIUS), value));
    last = next;
  }

  function end() {
    marks.drawing = false;
    marks.commit();
    save(marks);
  }

  if (tool === "fill") fill(point, state.results[pane]?.mask, value);
  lineTo(point);
  return { lineTo, end };
}

function fill(point, guess, value) {
  if (!guess) toast("Fill follows the model's regions, and there are none yet.");
  else if (pixelAt(point) !== null)
    redraw(fillRegion(state.frame.marks.mask, guess, state.frame, pixelAt(point), value));
}

function change(apply) {
  const marks = state.frame?.marks;
  if (!marks || marks.drawing) return;
  apply(marks);
  update({ marksShown: true });
  redraw();
  save(marks);
}

export const undo = () => change((marks) => marks.undo());
export const redo = () => change((marks) => marks.redo());
export const clear = () =>
  change((marks) => {
    marks.mask.fill(NO_CLASS);
    marks.commit();
  });

export const chooseClass = (index) => update({ chosenClass: index, tool: state.tool === "fill" ? "fill" : "brush" });

function showState() {
  const marks = state.frame?.marks;
  byId("undo").disabled = !marks?.canUndo;
  byId("redo").disabled = !marks?.canRedo;
  byId("clear").disabled = marks?.isEmpty ?? true;
  if (hasTrouble()) setText(byId("saving"), "Not saved", "bad");
  else if (unsaved().length) setText(byId("saving"), "Saving…", "muted");
  else setText(byId("saving"), marks && (!marks.isEmpty || marks.canUndo || marks.canRedo) ? "Saved" : "", "good");
}

export function startTools() {
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  byId("clear").onclick = clear;
  watch(["frame", "marksVersion"], showState);
}
