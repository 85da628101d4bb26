// The Relearn button.

import { byId, setText } from "./dom.js";
import { describeProgress, followJob, isRunning } from "./jobs.js";
import { strokeEnded } from "./loading.js";
import { toast } from "./notices.js";
import { poll } from "./polling.js";
import { hasTrouble, saveAll } from "./saving.js";
import { modelLabel, state, update, watch } from "./state.js";
import { counted } from "./words.js";

// Each relearning starts afresh from a model that was not taught here, with all the corrections, so nothing drifts.
let original = null;

const chosenModel = () => state.models.find((model) => model.name === state.model);

function note() {
  const { workspace, correctedCount, jobs } = state;
  if (!workspace) return [""];
  if (workspace.relearningObstacle) return [workspace.relearningObstacle];
  if (isRunning("relearn")) return [describeProgress(jobs.relearn), ""];
  if (jobs.relearn?.state === "failed") return [`Relearning failed. ${jobs.relearn.message}`, "bad"];
  if (!correctedCount) return ["Paint where the model is wrong, on a few frames. A dab on each fault is enough."];
  const plan = `${counted(correctedCount, "corrected frame")} for “${modelLabel(original)}” to learn.`;
  if (jobs.relearn?.state === "cancelled") return [`Relearning was cancelled.\n${plan}`];
  const { summary, label } = chosenModel() ?? {};
  return summary ? [`${label}: ${summary}`, ""] : [plan];
}

function show() {
  if (chosenModel() && chosenModel().kind !== "taught") original = state.model;
  const [text, className = "muted"] = note();
  setText(byId("relearn-note"), text, className);
  const button = byId("relearn");
  button.hidden = isRunning("relearn");
  button.disabled = !state.correctedCount || Boolean(state.workspace?.relearningObstacle);
  setText(button, state.workspace?.relearningObstacle ? "Relearn needs the train extra" : "Relearn");
}

async function showTaught({ result }) {
  await poll();
  await strokeEnded();
  const previous = state.model;
  update({ model: result, otherModel: previous });
  toast(`${modelLabel(result)} is ready, and is shown beside ${modelLabel(previous)}. It is saved in ${result}.`);
}

export function startRelearning() {
  const start = followJob("relearn", showTaught);
  byId("relearn").onclick = async () => {
    await saveAll();
    if (hasTrouble()) toast("Some marks are not saved yet. Settle that first.", { fault: true });
    else start({ name: original });
  };
  watch(["workspace", "jobs", "correctedCount", "model", "models"], show);
}
