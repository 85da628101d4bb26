// The order of the frames, and moving through them. The address remembers the place.

import { frameKey, state, update, watch } from "./state.js";

let ordered = [];

// Places ({ source, number }) in the chosen order. By name, a clip is one entry.
export const entries = () => ordered;

function inOrder() {
  const sources = [...state.sources.values()];
  if (state.order === "name") return sources.map((source) => ({ source, number: 0, isWhole: true }));
  if (state.order === "corrected") {
    const positions = new Map(sources.map((source, position) => [source, position]));
    const byPlace = (one, other) =>
      positions.get(one.source) - positions.get(other.source) || one.number - other.number;
    return [...state.corrected.values()].sort(byPlace);
  }
  return sources
    .flatMap((source) => [...(state.scores.get(source.id) ?? [])].map(([number, score]) => ({ source, number, score })))
    .filter(({ score }) => typeof score === "number")
    .sort((one, other) => one.score - other.score);
}

export const isWanted = (entry) =>
  entry.source === state.wanted?.source && (entry.isWhole || entry.number === state.wanted.number);

export const open = ({ source, number }) => update({ wanted: { source, number }, playing: false });

export function stepInList(step) {
  const position = ordered.findIndex(isWanted);
  const entry = ordered[position < 0 ? 0 : position + step];
  if (entry) open(entry);
}

// By frames in a clip, and otherwise by entries.
export function stepInTime(step) {
  const { wanted, frame } = state;
  if (!wanted?.source.isClip) return stepInList(Math.sign(step));
  if (frame?.source !== wanted.source || !frame.clip) return;
  open({ source: wanted.source, number: Math.max(Math.min(wanted.number + step, frame.clip.length - 1), 0) });
}

function openFromAddress() {
  const [, id, number] = location.hash.match(/^#(\w+)\/(\d+)$/) ?? [];
  const source = state.sources.get(id);
  if (source) open({ source, number: Number(number) });
  else if (ordered.length) open(ordered[0]);
  else update({ wanted: null, frame: null });
}

export function startNavigation() {
  const reorder = () => (ordered = inOrder());
  watch(["sources", "order"], reorder);
  watch(["scores"], () => state.order === "unsure" && reorder());
  watch(["corrected"], () => state.order === "corrected" && reorder());
  watch(["sources"], () => state.sources.has(state.wanted?.source.id) || openFromAddress());
  watch(["frame", "playing"], () => {
    if (state.frame && !state.playing) history.replaceState(null, "", `#${frameKey(state.frame)}`);
  });
  addEventListener("hashchange", openFromAddress);
}
