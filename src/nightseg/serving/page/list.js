// The list of frames. Only the rows in view exist, so its length does not matter.

import { byId, element, setText } from "./dom.js";
import { entries, isWanted, open } from "./navigation.js";
import { frameAddress } from "./server.js";
import { frameKey, state, watch } from "./state.js";
import { counted, frameName, number, percent } from "./words.js";

const ROW_HEIGHT = 58;
// Rows that only scroll past never ask for a thumbnail.
const THUMBNAIL_DELAY_MILLISECONDS = 120;
const EMPTY = {
  name: "No pictures or clips yet.",
  unsure: "Frames appear here as the model goes through them.",
  corrected: "Nothing is corrected yet. Choose a class, and paint where the model is wrong.",
};

const list = byId("list");
const rows = new Map(); // by frameKey
let thumbnailTimer;

function makeRow(key) {
  const parts = {
    thumbnail: element("div", { className: "thumbnail" }),
    name: element("bdi"),
    detail: element("span"),
    dot: element("span", { className: "dot", role: "img", ariaLabel: "corrected" }),
  };
  const name = element("span", { className: "name clipped" }, parts.name);
  const root = element("div", { className: "entry", role: "option", id: `entry-${key}` });
  root.append(parts.thumbnail, name, parts.detail, parts.dot);
  byId("rows").append(root);
  return { root, ...parts };
}

function describe({ source, number, isWhole }) {
  const scores = state.scores.get(source.id) ?? new Map();
  const own = isWhole ? [...scores.values()] : [scores.get(number) ?? []].flat();
  const confidences = own.filter((score) => typeof score === "number");
  const fault = own.find((score) => typeof score === "string");
  if (fault) return { text: confidences.length ? "partly damaged" : "cannot be used", fault };
  const mean = confidences.reduce((sum, score) => sum + score, 0) / confidences.length;
  const kind = source.isClip && (isWhole ? "clip" : `#${number}`);
  return { text: [kind, confidences.length && `${percent(mean)} sure`].filter(Boolean).join(" · ") };
}

function fillRow(row, entry, position, correctedSources) {
  const { text, fault } = describe(entry);
  row.entry = entry;
  row.root.style.top = `${position * ROW_HEIGHT}px`;
  Object.assign(row.root, {
    title: fault ?? (entry.isWhole ? entry.source.name : frameName(entry)),
    ariaSelected: String(isWanted(entry)),
    ariaPosInSet: position + 1,
    ariaSetSize: entries().length,
    onclick: () => open(entry),
  });
  setText(row.name, entry.source.name);
  setText(row.detail, text, `detail clipped ${fault ? "bad" : "muted"}`);
  row.dot.hidden = !(entry.isWhole ? correctedSources.has(entry.source) : state.corrected.has(frameKey(entry)));
  if (isWanted(entry)) list.setAttribute("aria-activedescendant", row.root.id);
}

function draw() {
  const all = entries();
  byId("rows").style.height = `${all.length * ROW_HEIGHT}px`;
  const first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const inView = all.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
  const keys = inView.map(frameKey);
  for (const [key, row] of rows) {
    if (!keys.includes(key)) {
      row.root.remove();
      rows.delete(key);
    }
  }
  const correctedSources = new Set([...state.corrected.values()].map((place) => place.source));
  list.removeAttribute("aria-activedescendant");
  keys.forEach((key, offset) => {
    if (!rows.has(key)) rows.set(key, makeRow(key));
    fillRow(rows.get(key), inView[offset], first + offset, correctedSources);
  });
  byId("list-empty").hidden = all.length > 0 || !state.workspace;
  setText(byId("list-empty"), EMPTY[state.order]);
  clearTimeout(thumbnailTimer);
  thumbnailTimer = setTimeout(loadThumbnails, THUMBNAIL_DELAY_MILLISECONDS);
}

function loadThumbnails() {
  if (!state.frame || !state.online) return;
  for (const { entry, thumbnail } of rows.values()) {
    const isScored = state.scores.get(entry.source.id)?.has(entry.number);
    const url = frameAddress(entry, "thumbnail", isScored ? { model: state.model } : {});
    if (thumbnail.dataset.url === url) continue;
    // The old one stays underneath until the new one has come.
    const layers = [url, thumbnail.dataset.url].filter(Boolean).map((one) => `url("${one}")`);
    thumbnail.style.backgroundImage = layers.join();
    thumbnail.dataset.url = url;
  }
}

function scrollToWanted() {
  const top = entries().findIndex(isWanted) * ROW_HEIGHT;
  if (top >= 0) list.scrollTop = Math.max(Math.min(list.scrollTop, top), top + ROW_HEIGHT - list.clientHeight);
}

function showProgress() {
  const [done, total] = [state.finishedSources, state.sources.size];
  const isPaused = Object.values(state.jobs).some((job) => job.state === "running");
  const going = `${number(done)} of ${counted(total, "file")} ${isPaused ? "· paused" : "segmented"}`;
  setText(byId("ranking"), !state.workspace ? "" : done < total ? going : counted(total, "file"));
  Object.assign(byId("ranking-progress"), { hidden: done >= total, max: total || 1, value: done });
}

export function startList() {
  watch(["sources", "order", "wanted", "frame", "scores", "corrected"], draw);
  watch(["order"], () => (list.scrollTop = 0));
  watch(["wanted"], scrollToWanted);
  watch(["order"], () => state.order === "name" && scrollToWanted());
  watch(["sources", "finishedSources", "jobs"], showProgress);
  list.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(list);
}
