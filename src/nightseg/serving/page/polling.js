// Following the server: its files, models, corrections and jobs, and the scores of the ranking.

import { classIndex } from "./classes.js";
import { hideBanner, showBanner } from "./notices.js";
import { address, oneAtATime, request } from "./server.js";
import { frameKey, state, update, watch } from "./state.js";

const POLL_MILLISECONDS = 1000;
let scored = {}; // whose scores `state.scores` holds, and how many rows of them

async function loadWorkspace() {
  const workspace = await request(address("workspace"));
  workspace.classes.forEach(classIndex);
  const entries = workspace.sources.map(([id, name, isClip]) => [id, state.sources.get(id) ?? { id, name, isClip }]);
  update({ workspace, sources: new Map(entries) });
}

// Keeps the old value if the new one says the same, so that nothing is drawn again.
const ifChanged = (old, value) => (JSON.stringify(old) === JSON.stringify(value) ? old : value);

async function loadStatus() {
  const status = await request(address("status"));
  if (status.process !== state.workspace?.process || status.sourceCount !== state.sources.size) await loadWorkspace();
  const corrected = status.corrected
    .map(([id, number, version]) => ({ source: state.sources.get(id), number, version }))
    .filter((place) => place.source);
  const isOffered = (name) => status.models.some((model) => model.name === name);
  const secondGiven = !state.model && status.models[1]?.kind === "given" ? status.models[1].name : "";
  update({
    online: true,
    models: ifChanged(state.models, status.models),
    model: isOffered(state.model) ? state.model : status.models[0].name,
    otherModel: isOffered(state.otherModel) ? state.otherModel : secondGiven,
    corrected: new Map(corrected.map((place) => [frameKey(place), place])),
    correctedCount: status.correctedCount,
    jobs: ifChanged(state.jobs, status.jobs),
  });
}

async function loadScores() {
  const { model, workspace, wanted } = state;
  if (scored.model !== model || scored.process !== workspace.process) {
    scored = { model, process: workspace.process, known: 0 };
    update({ scores: new Map(), finishedSources: 0 });
  }
  const { rows, finished } = await request(address("scores", { model, known: scored.known, start: wanted?.source.id }));
  if (model !== state.model) return;
  scored.known += rows.length;
  const scores = rows.length ? new Map(state.scores) : state.scores;
  for (const [id, number, score] of rows) scores.set(id, (scores.get(id) ?? new Map()).set(number, score));
  update({ scores, finishedSources: finished });
}

export const poll = oneAtATime(async () => {
  try {
    await loadStatus();
    if (state.frame) await loadScores(); // the first frame has the model to itself
    hideBanner("server");
  } catch (error) {
    const advice = "Your marks wait in this tab, and are saved when it is back.";
    showBanner("server", error.status === 0 ? `${error.message} ${advice}` : error.message);
  }
});

export function startPolling() {
  watch(["model"], poll);
  setInterval(() => document.hidden || poll(), POLL_MILLISECONDS);
  document.addEventListener("visibilitychange", () => document.hidden || poll());
}
