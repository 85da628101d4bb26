// Files that are dropped on the page, pasted, or chosen with Add files.

import { byId } from "./dom.js";
import { open } from "./navigation.js";
import { toast } from "./notices.js";
import { poll } from "./polling.js";
import { address, request } from "./server.js";
import { state, update } from "./state.js";
import { counted, number } from "./words.js";

const MOST_FAULTS_NAMED = 8;

async function upload(file) {
  const { limits, videoSuffixes } = state.workspace;
  const limit = videoSuffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix)) ? limits.clip : limits.picture;
  // The server would refuse it at once too, but a browser sends all of a file before it reads the answer.
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${number(limit / 1e6)} MB.`);
  return (await request(address("uploads", { name: file.name }), { method: "POST", body: file })).id;
}

// A bad file is named, and the others go on. The first good one opens at once.
async function addFiles(files) {
  if (!files.length || !state.workspace) return;
  const faults = [];
  const progress = toast("", { stays: true });
  let added = 0;
  for (const [position, file] of files.entries()) {
    progress.firstChild.textContent = `Adding ${file.name} (${position + 1} of ${files.length})…`;
    try {
      const id = await upload(file);
      if (added++ > 0) continue;
      await poll();
      update({ order: "name" });
      if (state.sources.has(id)) open({ source: state.sources.get(id), number: 0 });
    } catch (error) {
      faults.push(error.message.includes(file.name) ? error.message : `${file.name}: ${error.message}`);
    }
  }
  await poll();
  progress.remove();
  if (added) toast(`Added ${counted(added, "file")}.`);
  const more = faults.length > MOST_FAULTS_NAMED ? [`And ${number(faults.length - MOST_FAULTS_NAMED)} more.`] : [];
  if (faults.length) toast([...faults.slice(0, MOST_FAULTS_NAMED), ...more].join("\n"), { fault: true });
}

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const [reader, children] = [entry.createReader(), []];
  const readMore = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await readMore(); batch.length; batch = await readMore()) children.push(...batch);
  children.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  return (await Promise.all(children.map(filesIn))).flat();
}

async function drop(event) {
  event.preventDefault();
  byId("drop").hidden = true;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : [item.getAsFile()];
  });
  await Promise.all(found).then(
    (files) => addFiles(files.flat()),
    (error) => toast(`That folder cannot be read. ${error.message}`, { fault: true }),
  );
}

export function startUploads() {
  const picker = byId("file-picker");
  byId("add-files").onclick = () => picker.click();
  picker.onchange = () => {
    addFiles([...picker.files]);
    picker.value = "";
  };
  addEventListener("paste", (event) => addFiles([...event.clipboardData.files]));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop").hidden = false;
  });
  addEventListener("dragleave", (event) => (byId("drop").hidden ||= !event.relatedTarget));
  addEventListener("drop", (event) => event.dataTransfer.types.includes("Files") && drop(event));
}
