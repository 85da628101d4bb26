// The page's one list of classes: those of every model that it has shown, and the person's own.

import { bump } from "./state.js";

export const NO_CLASS = 255;
export const classes = []; // { name, colour }

export function classIndex({ name, colour }) {
  const known = classes.findIndex((one) => one.name === name);
  if (known >= 0) return known;
  if (classes.length === NO_CLASS) throw new Error(`The page holds at most ${NO_CLASS} classes. Reload it.`);
  classes.push({ name, colour });
  bump("classesVersion");
  return classes.length - 1;
}
