// What the person marked on one frame, with its history.

import { NO_CLASS } from "./classes.js";
import { fromRuns, sameRuns, toRuns } from "./runs.js";

const MOST_UNDONE = 200;

export class Marks {
  #past = [];
  #future = [];
  #mask = null;

  // `place` is { source, number }. `runs` and `version` are what the server holds.
  constructor(place, runs, version) {
    this.place = place;
    this.drawing = false;
    this.reset(runs, version);
  }

  // A class index for each pixel. The tools draw on it, and then call `commit`.
  get mask() {
    return (this.#mask ??= fromRuns(this.runs));
  }

  get isSaved() {
    return sameRuns(this.runs, this.saved);
  }

  get isEmpty() {
    return this.runs.values.every((value) => value === NO_CLASS);
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  // The history goes too: undoing across someone else's work would erase it.
  reset(runs, version) {
    this.runs = this.saved = runs;
    this.version = version;
    this.#past = [];
    this.#future = [];
    this.release();
  }

  // Frees the mask of a frame that is no longer shown. The runs are small.
  release() {
    this.#mask = null;
  }

  commit() {
    const runs = toRuns(this.mask);
    if (sameRuns(runs, this.runs)) return;
    this.#past = [...this.#past.slice(1 - MOST_UNDONE), this.runs];
    this.#future = [];
    this.runs = runs;
  }

  undo() {
    this.#travel(this.#past, this.#future);
  }

  redo() {
    this.#travel(this.#future, this.#past);
  }

  // Takes the server's newer marks, with what was changed here since the last save on top.
  rebase(runs, version) {
    const [mine, base] = [fromRuns(this.runs), fromRuns(this.saved)];
    this.reset(runs, version);
    const merged = this.mask;
    for (let pixel = 0; pixel < merged.length; pixel++) {
      if (mine[pixel] !== base[pixel]) merged[pixel] = mine[pixel];
    }
    this.commit();
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.runs);
    this.runs = from.pop();
    this.release();
  }
}
