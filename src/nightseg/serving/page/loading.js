// Loading the wanted frame, and then the models' results for it. Frames that were passed over are never asked for.

import { fromRuns, inPageClasses } from "./runs.js";
import { loadMarks } from "./saving.js";
import { frameAddress, oneAtATime, request } from "./server.js";
import { frameKey, shownModels, state, update, watch } from "./state.js";

// A result that comes within this time shows together with its picture, so the colours do not blink.
const PATIENCE_MILLISECONDS = 250;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let latest = null; // the frame that results are loaded for, which may not be shown yet

// The picture must not change or move under a stroke.
export async function strokeEnded() {
  while (state.frame?.marks?.drawing) await sleep(20);
}

export const isLoaded = () =>
  state.frame?.key === frameKey(state.wanted) &&
  (Boolean(state.frame.fault) || state.results.every((result) => result && !lacksConfidence(result)));

const lacksConfidence = (result) => state.layer === "confidence" && !result.fault && !result.confidenceMap;

async function fetchPicture(place) {
  const bitmap = await createImageBitmap(await request(frameAddress(place, "picture"), { as: "blob" }));
  const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context.getImageData(0, 0, context.canvas.width, context.canvas.height).data;
}

const loadFrame = oneAtATime(async () => {
  const place = state.wanted;
  if (!place || (state.frame?.key === frameKey(place) && !state.frame.fault)) return;
  const frame = { ...place, key: frameKey(place), results: new Map() };
  try {
    const description = await request(frameAddress(place));
    if (description.fault) throw new Error(description.fault);
    latest = frame;
    const results = loadResults();
    const [picture, marks] = await Promise.all([fetchPicture(place), loadMarks(place)]);
    Object.assign(frame, description, { picture, marks });
    if (state.frame) await (state.playing ? results : Promise.race([results, sleep(PATIENCE_MILLISECONDS)]));
  } catch (error) {
    // A clip keeps its timeline, so that one damaged frame does not bar the others.
    Object.assign(frame, {
      fault: error.message,
      clip: state.frame?.source === place.source ? state.frame.clip : null,
    });
  }
  await strokeEnded();
  state.frame?.marks?.release();
  update({ frame, results: resultsOf(frame) });
});

const resultsOf = (frame) => shownModels().map((model) => frame?.results.get(model));

const loadResults = oneAtATime(async () => {
  const frame = latest;
  for (const model of shownModels()) {
    if (!frame || frame !== latest) return;
    const held = frame.results.get(model);
    if (held && !held.fault && !lacksConfidence(held)) continue;
    frame.results.set(model, await fetchResult(frame, model, held).catch((error) => ({ fault: error.message })));
    if (state.frame?.key === frame.key) update({ results: resultsOf(state.frame) });
  }
});

async function fetchResult(frame, model, held) {
  let result = held;
  if (!result?.mask) {
    const answer = await request(frameAddress(frame, "mask", { model }));
    const shares = new Map(Object.entries(answer.shares));
    result = { mask: fromRuns(inPageClasses(answer)), shares, confidence: answer.confidence };
  }
  if (!lacksConfidence(result)) return result;
  const bytes = await request(frameAddress(frame, "confidence", { model }), { as: "arrayBuffer" });
  return { ...result, confidenceMap: new Uint8Array(bytes) };
}

export function startLoading() {
  watch(["wanted", "online"], () => state.online && loadFrame());
  watch(["model", "otherModel", "layer", "online"], () => {
    update({ results: resultsOf(state.frame) });
    if (state.online) loadResults();
  });
}
