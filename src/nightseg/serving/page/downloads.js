// The Download dialog.

import { classes } from "./classes.js";
import { byId, element, setText } from "./dom.js";
import { describeProgress, followJob, isRunning } from "./jobs.js";
import { toast } from "./notices.js";
import { frameAddress, request } from "./server.js";
import { state, watch } from "./state.js";
import { counted } from "./words.js";

const form = byId("download-form");

// Overlays are drawn as the page shows them.
function overlayOptions() {
  const known = state.results[0]?.shares;
  const only = [...state.only].map((index) => classes[index].name).filter((name) => known?.has(name));
  return { model: state.model, opacity: state.opacity, outlines: state.outlines, only };
}

async function downloadFrame(format) {
  const { source, number } = state.frame;
  const stem =
    source.name
      .split("/")
      .pop()
      .replace(/\.[^.]*$/, "") + (source.isClip ? `-${number}` : "");
  const url = frameAddress(state.frame, "download", { ...overlayOptions(), format, legend: true });
  try {
    const href = URL.createObjectURL(await request(url, { as: "blob" }));
    element("a", { href, download: format === "json" ? `${stem}.json` : `${stem}-${format}.png` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    setText(byId("download-note"), error.message, "bad");
  }
}

function jobNote(job) {
  if (job?.state === "running") return [describeProgress(job), "muted"];
  if (job?.state === "failed" || job?.message) return [job.message, "bad"];
  return [job?.state === "done" ? `It is also kept as ${job.result}` : "", "muted"];
}

function show() {
  const { workspace, correctedCount, jobs } = state;
  if (!workspace) return;
  for (const button of byId("frame-downloads").children) button.disabled = !state.results[0]?.mask;
  byId("prepare").disabled = isRunning("download") || !state.wanted;
  byId("results-zip").hidden = jobs.download?.state !== "done";
  setText(byId("download-note"), ...jobNote(jobs.download));
  byId("corrections-zip").hidden = !correctedCount;
  const held = correctedCount ? `It holds ${counted(correctedCount, "frame")}.` : "There are none yet.";
  setText(
    byId("corrections-place"),
    `They are saved as you paint, as the data set ${workspace.out}/corrections. ${held}`,
  );
}

function saveZip({ message }) {
  byId("results-zip").click();
  if (message && !byId("downloads").open) toast(message, { fault: true });
}

export function startDownloads() {
  const start = followJob("download", saveZip);
  byId("open-downloads").onclick = () => byId("downloads").showModal();
  for (const button of byId("frame-downloads").children) button.onclick = () => downloadFrame(button.dataset.format);
  form.onsubmit = (event) => {
    event.preventDefault();
    const { scope, format, overlays, confidence, video_masks } = form.elements;
    start({
      ...overlayOptions(),
      source: scope.value === "source" ? state.wanted.source.id : null,
      format: format.value,
      overlays: overlays.checked,
      confidence: confidence.checked,
      video_masks: video_masks.checked,
    });
  };
  watch(["workspace"], () => {
    form.elements.format.replaceChildren(...(state.workspace?.formats ?? []).map((name) => new Option(name)));
  });
  watch(["workspace", "jobs", "correctedCount", "results"], show);
}
