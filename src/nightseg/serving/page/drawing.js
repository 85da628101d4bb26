// Drawing on a mask. Each function returns the box that it may have changed.

import { NO_CLASS } from "./classes.js";

// Sets the pixels whose centres lie within `radius` of the line between two points.
export function drawLine(mask, { width, height }, from, to, radius, value) {
  const left = Math.max(Math.floor(Math.min(from.x, to.x) - radius), 0);
  const top = Math.max(Math.floor(Math.min(from.y, to.y) - radius), 0);
  const right = Math.min(Math.ceil(Math.max(from.x, to.x) + radius), width);
  const bottom = Math.min(Math.ceil(Math.max(from.y, to.y) + radius), height);
  const [across, down] = [to.x - from.x, to.y - from.y];
  const squaredLength = across * across + down * down || 1;
  for (let y = top; y < bottom; y++) {
    for (let x = left; x < right; x++) {
      const dx = x + 0.5 - from.x;
      const dy = y + 0.5 - from.y;
      const along = Math.min(Math.max((dx * across + dy * down) / squaredLength, 0), 1);
      if ((dx - along * across) ** 2 + (dy - along * down) ** 2 <= radius * radius) mask[y * width + x] = value;
    }
  }
  return { left, top, right, bottom };
}

// Marks the connected region that shows one class at `start`: by its marks, and by `guess` where it has none.
export function fillRegion(marks, guess, { width, height }, start, value) {
  const shown = marks.map((mark, pixel) => (mark === NO_CLASS ? guess[pixel] : mark));
  const region = shown[start];
  const waiting = [start];
  while (waiting.length) {
    const pixel = waiting.pop();
    if (shown[pixel] !== region) continue; // also true above and below the picture
    shown[pixel] = region ^ 1; // visited
    marks[pixel] = value;
    if (pixel % width > 0) waiting.push(pixel - 1);
    if (pixel % width < width - 1) waiting.push(pixel + 1);
    waiting.push(pixel - width, pixel + width);
  }
  return { left: 0, top: 0, right: width, bottom: height };
}
