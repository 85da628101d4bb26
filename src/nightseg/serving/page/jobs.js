// What relearning and downloading share: a job on the server, its progress bar, and its end.

import { byId } from "./dom.js";
import { showFault } from "./notices.js";
import { poll } from "./polling.js";
import { address, request, send } from "./server.js";
import { state, watch } from "./state.js";
import { clock, percent } from "./words.js";

export const isRunning = (kind) => state.jobs[kind]?.state === "running";

export function describeProgress({ stage, share, seconds }) {
  const words = `${stage[0].toUpperCase()}${stage.slice(1)}`;
  return [words, share === null ? null : percent(share), clock(seconds)].filter(Boolean).join(" · ");
}

// Returns a function that starts the job. `onDone` is called when one that was started here ends well.
export function followJob(kind, onDone) {
  const [progress, cancel] = byId(`${kind}-running`).children;
  let startedId = null;
  let isStarting = false;
  cancel.onclick = () => request(address(`jobs/${kind}`), { method: "DELETE" }).then(poll, showFault);

  function show() {
    const job = state.jobs[kind];
    byId(`${kind}-running`).hidden = !isRunning(kind);
    if (job?.share) progress.value = job.share;
    else progress.removeAttribute("value");
    if (job?.id === startedId && job.state === "done") {
      startedId = null;
      onDone(job);
    }
  }
  watch(["jobs"], show);

  return async (content) => {
    if (isStarting) return;
    isStarting = true;
    try {
      startedId = (await send("POST", address(`jobs/${kind}`), content)).id;
      await poll();
      show();
    } catch (error) {
      showFault(error);
    }
    isStarting = false;
  };
}
