// A clip's timeline, and playing it.

import { byId, icon, setText } from "./dom.js";
import { isLoaded } from "./loading.js";
import { open } from "./navigation.js";
import { state, update, watch } from "./state.js";
import { clock, number } from "./words.js";

const THUMB_WIDTH = 4;
const canvas = byId("timeline");
const position = byId("position");
let timer;
let lastStep = 0;

const currentClip = () => (state.frame && state.frame.source === state.wanted?.source ? state.frame.clip : null);

export function togglePlaying() {
  const clip = currentClip();
  if (!clip) return;
  if (!state.playing && state.wanted.number >= clip.length - 1) open({ ...state.wanted, number: 0 });
  update({ playing: !state.playing });
}

// Every frame is shown, so a slow model plays slowly, and its flicker is not hidden.
function playOn() {
  clearTimeout(timer);
  if (!state.playing || !isLoaded()) return;
  const { source, number, clip, fault } = state.frame;
  if (fault || number >= clip.length - 1) return update({ playing: false });
  timer = setTimeout(
    () => {
      lastStep = performance.now();
      update({ wanted: { source, number: number + 1 } });
    },
    lastStep + 1000 / clip.rate - performance.now(),
  );
}

function showPosition() {
  const clip = currentClip();
  byId("clip").hidden = !state.frame?.clip;
  if (!clip) return;
  Object.assign(position, { max: clip.length - 1, value: state.wanted.number });
  const frames = `frame ${number(state.wanted.number)} / ${number(clip.length - 1)}`;
  setText(byId("time"), `${clock(state.wanted.number / clip.rate)} · ${frames}`);
}

function drawTimeline() {
  const clip = currentClip();
  if (!clip) return;
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  const colour = (name) => getComputedStyle(canvas).getPropertyValue(name);
  const x = (number) => THUMB_WIDTH / 2 + ((width - THUMB_WIDTH) * number) / Math.max(clip.length - 1, 1);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.fillStyle = colour("--stage");
  context.fillRect(0, 0, width, height);

  const scores = [...(state.scores.get(state.frame.source.id) ?? [])].filter(([, score]) => typeof score === "number");
  const mostDoubt = scores.reduce((most, [, score]) => Math.max(most, 1 - score), 0.01);
  const barWidth = scores.length > 1 ? Math.max(0.7 * (x(scores[1][0]) - x(scores[0][0])), 1) : 2;
  context.fillStyle = "#3d5b82";
  for (const [number, score] of scores) {
    context.fillRect(x(number) - barWidth / 2, height, barWidth, (-(height - 8) * (1 - score)) / mostDoubt);
  }

  context.fillStyle = colour("--good");
  for (const { source, number } of state.corrected.values()) {
    if (source !== state.frame.source) continue;
    context.beginPath();
    context.arc(x(number), 4, 3, 0, 2 * Math.PI);
    context.fill();
  }
}

export function startClip() {
  byId("play").onclick = togglePlaying;
  position.oninput = () => open({ source: state.frame.source, number: position.valueAsNumber });
  watch(["wanted", "frame"], showPosition);
  watch(["frame", "scores", "corrected"], drawTimeline);
  watch(["playing", "frame", "results"], playOn);
  watch(["playing"], () => {
    byId("play").replaceChildren(icon(state.playing ? "pause" : "play"));
    byId("play").ariaLabel = state.playing ? "Pause" : "Play";
  });
  new ResizeObserver(drawTimeline).observe(canvas);
}
