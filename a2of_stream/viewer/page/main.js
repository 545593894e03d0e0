// The controls, and two loops: one for pictures and one for status.

import { Clip } from "./clip.js";
import { byId } from "./drawing.js";
import { listenForKeys } from "./keys.js";
import { panes, setFrozenLeads, setMode, startLayout } from "./layout.js";
import { drawMoment } from "./pictures.js";
import { askForJson, askForMoment } from "./requests.js";
import { isFlowing, OFFLINE, showProblem, showState } from "./state.js";
import { showStatus } from "./status.js";

const STATUS_STEP_MS = 500;
const STATUS_TIMEOUT_MS = 3000;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const nextPaint = () => new Promise(requestAnimationFrame);

let clip = null; // while frozen
let freezing = false;
let liveNumber = 0;
let liveRequest = new AbortController();
let summary = { statuses: [] };

function showControls() {
  document.body.classList.toggle("frozen", clip !== null);
  byId("frozen").hidden = byId("clip-controls").disabled = !clip;
  byId("freeze").textContent = clip ? "Go live" : "Freeze";
  byId("play").textContent = clip?.playing ? "Pause" : "Play";
}

function redraw() {
  liveRequest.abort();
  liveNumber = 0;
  clip?.fit();
}

function setClip(now) {
  clip?.release();
  clip = now;
  showProblem(null);
  showControls();
  setFrozenLeads(clip?.leads ?? null);
  redraw();
  if (clip) byId("scrub").focus({ preventScroll: true });
}

async function toggleFrozen() {
  if (clip) return setClip(null);
  if (freezing) return;
  freezing = true;
  setClip(await Clip.freeze().catch(() => null)); // the status loop tells of a viewer that does not answer
  freezing = false;
}

function setPlaying(wanted) {
  clip.playing = wanted;
  showControls();
}

function seek(index) {
  clip.seek(index);
  setPlaying(false);
}

async function save() {
  showProblem(null);
  Object.assign(byId("save"), { disabled: true, textContent: "Saving…" });
  await clip.save().catch((error) => showProblem(`The clip could not be saved: ${error.message}`));
  Object.assign(byId("save"), { disabled: false, textContent: "Save clip" });
}

async function showLive() {
  const { signal } = (liveRequest = new AbortController());
  const moment = await askForMoment("live", { shown: liveNumber, panes: panes() }, signal);
  if (signal.aborted || moment.number === liveNumber) return;
  liveNumber = moment.number;
  drawMoment(moment, false);
  if (!Object.keys(moment.parts).length) return;
  document.body.classList.remove("empty");
  byId("freeze").disabled = false;
}

async function pictureLoop() {
  for (let before = await nextPaint(); ; ) {
    const now = await nextPaint();
    if (clip?.playing) clip.advance(Math.min(now - before, 250));
    before = now;
    try {
      await (clip ? clip.show() : showLive());
    } catch (error) {
      if (error.name !== "AbortError") await sleep(STATUS_STEP_MS); // and try again
    }
  }
}

async function updateStatus() {
  const asked = clip;
  const query = { panes: document.hidden ? [] : panes(), clip: asked?.name ?? "" };
  const answer = await askForJson("status", query, { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) }).catch(() => null);
  summary = answer ?? summary;
  showState(answer ?? OFFLINE);
  showStatus(summary, isFlowing((answer ?? OFFLINE).state));
  if (summary.statuses.length) setMode(summary.statuses.at(-1).mode);
  if (asked && asked === clip && answer?.has_clip === false) {
    showProblem("The viewer no longer has this clip. Go live, and freeze again.");
  }
}

async function statusLoop() {
  for (;;) await Promise.all([updateStatus().catch(reportError), sleep(STATUS_STEP_MS)]);
}

byId("freeze").onclick = toggleFrozen;
byId("play").onclick = () => setPlaying(!clip.playing);
byId("save").onclick = save;
byId("scrub").oninput = () => seek(byId("scrub").valueAsNumber);
onresize = () => clip?.fit();
onpagehide = (event) => event.persisted || clip?.release();
listenForKeys({
  freeze: () => byId("freeze").click(),
  play: () => byId(clip ? "play" : "freeze").click(),
  step: (frames) => clip && seek(clip.index + frames),
});
startLayout(redraw);
pictureLoop();
statusLoop();
