// Masks as runs of one value, which is how they travel and how the history holds them.

import { NO_CLASS, classIndex } from "./classes.js";

export function toRuns(mask) {
  const values = [];
  const lengths = [];
  for (let start = 0, end = 0; start < mask.length; start = end) {
    const value = mask[start];
    while (end < mask.length && mask[end] === value) end++;
    values.push(value);
    lengths.push(end - start);
  }
  return { values, lengths };
}

export function fromRuns({ values, lengths }) {
  const mask = new Uint8Array(lengths.reduce((sum, length) => sum + length, 0));
  let start = 0;
  values.forEach((value, run) => mask.fill(value, start, (start += lengths[run])));
  return mask;
}

// The server's runs come with their own list of classes.
export function inPageClasses({ values, lengths, classes }) {
  const indices = classes.map(classIndex);
  return { values: values.map((value) => indices[value] ?? NO_CLASS), lengths };
}

export const sameRuns = (one, other) =>
  one.values.length === other.values.length &&
  one.values.every((value, run) => value === other.values[run] && one.lengths[run] === other.lengths[run]);
