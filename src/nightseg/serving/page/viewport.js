// Zoom and position. Both panes share them.

import { byId, setText } from "./dom.js";
import { bump, shownModels, state, watch } from "./state.js";
import { percent } from "./words.js";

const MARGIN = 12;
const MOST_SCALE = 32;
const ZOOM_STEP = 1.5;

const stage = byId("stage");
let zoom = 1; // 1 fits the picture
let centre = { x: 0.5, y: 0.5 }; // in shares of the picture

// A picture's point (x, y) is at (left + x * scale, top + y * scale) in its pane.
export const view = { scale: 1, left: 0, top: 0, paneWidth: 0, paneHeight: 0 };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function place() {
  const { width, height } = state.frame ?? {};
  if (!width) return;
  const fit = (paneWidth, paneHeight) =>
    Math.max(Math.min((paneWidth - MARGIN) / width, (paneHeight - MARGIN) / height), 1e-3);
  const [across, down, panes] = [stage.clientWidth, stage.clientHeight, shownModels().length];
  const isStacked = fit(across, down / panes) > 1.15 * fit(across / panes, down);
  stage.classList.toggle("stacked", isStacked);
  const [paneWidth, paneHeight] = isStacked ? [across, down / panes] : [across / panes, down];
  zoom = clamp(zoom, 1, Math.max(MOST_SCALE / fit(paneWidth, paneHeight), 1));
  const scale = zoom * fit(paneWidth, paneHeight);
  const within = (share, pane, side) => {
    const half = Math.min((pane - MARGIN) / (2 * side * scale), 0.5);
    return clamp(share, half, 1 - half);
  };
  centre = { x: within(centre.x, paneWidth, width), y: within(centre.y, paneHeight, height) };
  const [left, top] = [paneWidth / 2 - centre.x * width * scale, paneHeight / 2 - centre.y * height * scale];
  Object.assign(view, { scale, left, top, paneWidth, paneHeight });
  setText(byId("zoom-fit"), percent(scale));
  bump("viewVersion");
}

export const toPicture = ({ x, y }) => ({ x: (x - view.left) / view.scale, y: (y - view.top) / view.scale });

export function moveBy(across, down) {
  if (!state.frame?.width) return;
  centre.x -= across / view.scale / state.frame.width;
  centre.y -= down / view.scale / state.frame.height;
  place();
}

// The picture's point under `anchor`, a point of the pane, stays where it is.
export function zoomBy(factor, anchor = { x: view.paneWidth / 2, y: view.paneHeight / 2 }) {
  const { x, y } = toPicture(anchor);
  zoom *= factor;
  place();
  moveBy(anchor.x - view.left - x * view.scale, anchor.y - view.top - y * view.scale);
}

export const zoomIn = () => zoomBy(ZOOM_STEP);
export const zoomOut = () => zoomBy(1 / ZOOM_STEP);
export const zoomToFit = () => zoomBy(0);

export function startViewport() {
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-fit").onclick = zoomToFit;
  watch(["frame", "model", "otherModel"], place);
  new ResizeObserver(place).observe(stage);
}
