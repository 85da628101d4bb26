// The pixels of a pane: the brightened picture, a model's classes or confidence over it, and the marks on top.

import { NO_CLASS, classes } from "./classes.js";

const DARKEST_POWER = 0.3;
const READABLE_BRIGHTNESS = 0.25;
const LEAST_MARK_OPACITY = 0.35;
const PIXELS_PER_LINE_WIDTH = 900;
// From no confidence to full: [confidence, red, green, blue].
export const CONFIDENCE_RAMP = [
  [0.3, 255, 240, 130],
  [0.55, 250, 130, 50],
  [0.8, 160, 45, 115],
  [1, 15, 12, 50],
];

// The brightening, from 0 to 1, that makes a picture of this mean brightness readable.
export function fittingBrightening(brightness) {
  const power = Math.log(READABLE_BRIGHTNESS) / Math.log(Math.min(Math.max(brightness, 1e-4), READABLE_BRIGHTNESS));
  return Math.min((1 - power) / (1 - DARKEST_POWER), 0.75);
}

// Lines are thicker in a larger picture, since it is shown smaller.
export const lineWidth = (frame) => Math.max(Math.round(frame.width / PIXELS_PER_LINE_WIDTH), 1);

function confidenceColour(confidence) {
  const next = Math.max(
    CONFIDENCE_RAMP.findIndex(([stop]) => stop >= confidence),
    1,
  );
  const [[from, ...low], [to, ...high]] = CONFIDENCE_RAMP.slice(next - 1, next + 1);
  const share = Math.max((confidence - from) / (to - from), 0);
  return low.map((value, channel) => value + share * (high[channel] - value));
}

// For each byte: red, green, blue, and an opacity out of 256.
function colourTable(colourOf, opacity) {
  const table = new Int32Array(4 * 256);
  for (let value = 0; value < 256; value++) {
    const colour = colourOf(value);
    if (colour) table.set([...colour, 256 * opacity], 4 * value);
  }
  return table;
}

// What `composite` needs of the person's choices, as tables.
export function makeStyle({ layer, opacity, brightening, outlines, marksShown, only }) {
  // The server sends the picture's square root, hence the 2.
  const power = 2 * (1 - brightening * (1 - DARKEST_POWER));
  const tones = Uint8ClampedArray.from({ length: 256 }, (_, value) => 255 * (value / 255) ** power);
  const shownColour = (index) => (only.size && !only.has(index) ? null : classes[index]?.colour);
  const paler = (index) => shownColour(index)?.map((value) => value * 0.6 + 100); // navy would not show at night
  return {
    layer,
    tones,
    classColours: colourTable(shownColour, opacity),
    confidenceColours: colourTable((value) => confidenceColour(value / 255), Math.min(1.6 * opacity, 1)),
    edgeColours: outlines && layer === "classes" ? colourTable(paler, 0.75) : null,
    markColours: marksShown
      ? colourTable((index) => classes[index]?.colour, Math.max(opacity, LEAST_MARK_OPACITY))
      : null,
  };
}

// Draws `box` ({ left, top, right, bottom }, with the last two just outside) into `target`, an ImageData's bytes.
export function composite(target, frame, result, style, box) {
  const { width, height, picture } = frame;
  const { layer, tones, edgeColours, markColours } = style;
  const mask = layer === "picture" ? null : result?.mask;
  const values = layer === "confidence" ? result?.confidenceMap : mask;
  const colours = layer === "confidence" ? style.confidenceColours : style.classColours;
  const marks = markColours && frame.marks.mask;
  const line = lineWidth(frame);

  for (let y = box.top; y < box.bottom; y++) {
    const up = y >= line ? line * width : 0;
    const down = y + line < height ? line * width : 0;
    for (let x = box.left, pixel = y * width + x; x < box.right; x++, pixel++) {
      const back = x >= line ? line : 0;
      const on = x + line < width ? line : 0;
      let table = colours;
      let entry = 0;
      let alpha = 0;
      if (marks && marks[pixel] !== NO_CLASS) {
        // A white edge and stripes tell the person's marks from the model's guess.
        if (isEdge(marks, pixel, back, on, up, down)) {
          target[4 * pixel] = target[4 * pixel + 1] = target[4 * pixel + 2] = target[4 * pixel + 3] = 255;
          continue;
        }
        table = markColours;
        entry = 4 * marks[pixel];
        alpha = (x + y) % (8 * line) < 3 * line ? 240 : table[entry + 3];
      } else if (mask && edgeColours && edgeColours[4 * mask[pixel] + 3] && isEdge(mask, pixel, back, on, up, down)) {
        table = edgeColours;
        entry = 4 * mask[pixel];
        alpha = table[entry + 3];
      } else if (values && mask[pixel] !== NO_CLASS) {
        entry = 4 * values[pixel];
        alpha = table[entry + 3];
      }
      const at = 4 * pixel;
      target[at] = (tones[picture[at]] * (256 - alpha) + table[entry] * alpha) >> 8;
      target[at + 1] = (tones[picture[at + 1]] * (256 - alpha) + table[entry + 1] * alpha) >> 8;
      target[at + 2] = (tones[picture[at + 2]] * (256 - alpha) + table[entry + 2] * alpha) >> 8;
      target[at + 3] = 255;
    }
  }
}

function isEdge(mask, pixel, back, on, up, down) {
  const own = mask[pixel];
  return (
    mask[pixel - back] !== own || mask[pixel + on] !== own || mask[pixel - up] !== own || mask[pixel + down] !== own
  );
}
