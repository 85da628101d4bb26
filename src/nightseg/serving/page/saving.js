// Keeping every frame's marks and the server's in step, without ever overwriting another tab's.

import { classes } from "./classes.js";
import { Marks } from "./marks.js";
import { hideBanner, showBanner } from "./notices.js";
import { inPageClasses } from "./runs.js";
import { frameAddress, oneAtATime, request, send } from "./server.js";
import { bump, frameKey, state, update, watch } from "./state.js";
import { frameName } from "./words.js";

const RETRY_MILLISECONDS = 2000;
const edited = new Map(); // by frameKey. They stay, so undo works after coming back to a frame.
const failing = new Set();
const conflicting = new Set();
let sending = null;
let retryTimer;

export const unsaved = () => [...edited.values()].filter((marks) => !marks.isSaved || marks === sending);
export const hasTrouble = () => failing.size + conflicting.size > 0;

async function fetchMarks(place) {
  const answer = await request(frameAddress(place, "marks"));
  return [inPageClasses(answer), answer.version];
}

// A frame's marks. Those that this page holds are brought up to date, unless they have changes to save.
export async function loadMarks(place, held = edited.get(frameKey(place))) {
  const before = held?.version;
  const [runs, version] = await fetchMarks(place);
  if (!held) return edited.get(frameKey(place)) ?? new Marks(place, runs, version);
  if (held.version === before && version !== before && held.isSaved && !held.drawing && held !== sending) {
    held.reset(runs, version);
    redrawn(held);
  }
  return held;
}

// Call it after every change to `marks`.
export function save(marks) {
  edited.set(frameKey(marks.place), marks);
  bump("marksVersion");
  saveAll();
}

export function redrawn(marks) {
  if (state.frame?.marks === marks) update({ frame: { ...state.frame } });
  bump("marksVersion");
}

export const saveAll = oneAtATime(async () => {
  for (const marks of edited.values()) {
    // After a failure nobody knows what the server holds, so even marks that were undone since are sent.
    if ((!marks.isSaved || failing.has(marks)) && !conflicting.has(marks)) await saveOne(marks);
  }
});

async function saveOne(marks) {
  const { runs, version, place } = marks;
  const content = { ...runs, version, classes: classes.map((one) => one.name) };
  sending = marks;
  try {
    const answer = await send("PUT", frameAddress(place, "marks"), content);
    Object.assign(marks, { saved: runs, version: answer.version });
    failing.delete(marks);
    hideBanner(marks);
    noteCorrected(marks);
  } catch (error) {
    if (error.status === 409) {
      askAboutConflict(marks);
    } else {
      failing.add(marks);
      if (error.status) showBanner(marks, `${frameName(place)} is not saved. ${error.message}`);
      clearTimeout(retryTimer);
      retryTimer = setTimeout(saveAll, RETRY_MILLISECONDS);
    }
  }
  sending = null;
  bump("marksVersion");
}

// The next poll would say the same, up to a second later.
function noteCorrected(marks) {
  const corrected = new Map(state.corrected);
  if (marks.isEmpty) corrected.delete(frameKey(marks.place));
  else corrected.set(frameKey(marks.place), { ...marks.place, version: marks.version });
  update({ corrected, correctedCount: state.correctedCount + corrected.size - state.corrected.size });
}

function askAboutConflict(marks) {
  const settle = (method) => async () => {
    const theirs = await fetchMarks(marks.place).catch(() => null);
    if (!theirs) return;
    marks[method](...theirs);
    conflicting.delete(marks);
    hideBanner(marks);
    redrawn(marks);
    save(marks);
  };
  failing.delete(marks);
  conflicting.add(marks);
  showBanner(marks, `${frameName(marks.place)} was corrected in another tab, so your latest marks are not saved yet.`, {
    "Add mine on top": settle("rebase"),
    "Drop mine": settle("reset"),
  });
}

export function startSaving() {
  addEventListener("beforeunload", (event) => unsaved().length && event.preventDefault());

  // Shows another tab's corrections of this frame as they come.
  watch(["corrected"], () => {
    const marks = state.frame?.marks;
    if (!marks) return;
    const listed = state.corrected.get(frameKey(marks.place));
    const differs = listed ? listed.version !== marks.version : !marks.isEmpty;
    if (differs && marks.isSaved) loadMarks(marks.place, marks).catch(() => {});
  });
}
