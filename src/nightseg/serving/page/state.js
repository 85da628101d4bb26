// What the page shows. Modules change it with `update`, and follow it with `watch`.

export const state = {
  // From the server
  workspace: null,
  sources: new Map(), // by id
  models: [],
  corrected: new Map(), // by frameKey: { source, number, version }
  correctedCount: 0,
  jobs: {},
  scores: new Map(), // by source id: Map of frame number to a confidence, or to why it cannot be read
  finishedSources: 0,
  online: true,

  // The frame
  wanted: null, // { source, number }
  frame: null, // what is loaded, which may lag behind `wanted`
  results: [], // for each pane: a model's result, { fault }, or nothing yet
  playing: false,

  // The person's choices
  model: null,
  otherModel: "",
  order: "name",
  layer: "classes",
  opacity: 0.4,
  brightening: 0,
  outlines: true,
  marksShown: true,
  only: new Set(), // class indices; empty shows all
  tool: "move",
  brushSize: 24, // in screen pixels
  chosenClass: 0,

  // Counters of changes to things that are not replaced
  classesVersion: 0,
  marksVersion: 0,
  viewVersion: 0,
};

const watchers = [];

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, callback } of watchers) {
    if (keys.some((key) => changed.includes(key))) callback();
  }
}

export const bump = (counter) => update({ [counter]: state[counter] + 1 });

// Calls back now, and whenever one of `keys` changes.
export function watch(keys, callback) {
  watchers.push({ keys, callback });
  callback();
}

export const frameKey = ({ source, number }) => `${source.id}/${number}`;
export const shownModels = () => [state.model, state.otherModel].filter(Boolean);
export const modelLabel = (name) => state.models.find((model) => model.name === name)?.label ?? name;
