// The controls, and two loops: one for pictures and one for status.

import { byId, drawTicks } from "./drawing.js";
import { ask, drawMoment, fetchMoment } from "./pictures.js";
import { showStatus } from "./status.js";

const STATES = { live: "Live", waiting: "Waiting", ended: "Ended", frozen: "Frozen", offline: "Viewer stopped" };
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const nextPaint = () => new Promise(requestAnimationFrame);

let streamState = "waiting";
let clip = null; // while frozen: its name, times_us and captured, and the position in it
let playing = false;
let liveNumber = 0;
let liveRequest = new AbortController();

function showState() {
  const state = clip && streamState !== "offline" ? "frozen" : streamState;
  Object.assign(byId("state"), { textContent: STATES[state] }).dataset.state = state;
  byId("freeze").textContent = clip ? "Go live" : "Freeze";
  byId("play").textContent = playing ? "Pause" : "Play";
  byId("clip-controls").disabled = !clip;
}

function report(problem) {
  Object.assign(byId("problem"), { textContent: problem ?? "", hidden: !problem });
}

function redraw() {
  liveRequest.abort();
  liveNumber = 0;
  if (clip) clip.drawn = null;
}

function seek(index, timeUs) {
  clip.index = Math.max(0, Math.min(clip.times_us.length - 1, index));
  clip.timeUs = timeUs ?? clip.times_us[clip.index];
  byId("scrub").value = clip.index;
}

function advance(elapsedMs) {
  const timeUs = clip.timeUs + (1000 * elapsedMs) / byId("slowdown").value;
  if (timeUs > clip.times_us.at(-1) && clip.index === clip.times_us.length - 1) return seek(0);
  seek(clip.times_us.findLastIndex((time) => time <= timeUs), timeUs);
}

function setPlaying(wanted) {
  playing = wanted && clip !== null;
  showState();
}

async function toggleFrozen() {
  report(null);
  try {
    clip = clip ? null : await (await ask("clips", { method: "POST" })).json();
  } catch {
    return report("The viewer does not answer. Is a2of-stream view still running?");
  }
  if (clip && !clip.times_us.length) clip = null;
  setPlaying(false);
  redraw();
  if (!clip) return;
  byId("scrub").max = clip.times_us.length - 1;
  seek(Infinity);
  drawTicks(byId("ticks"), clip.times_us.length, clip.captured);
  byId("scrub").focus();
}

async function save() {
  const query = new URLSearchParams({ slowdown: byId("slowdown").value });
  if (document.body.dataset.layout === "both") query.set("side_by_side", 1);
  Object.assign(byId("save"), { disabled: true, textContent: "Saving…" });
  try {
    const href = URL.createObjectURL(await (await ask(`clips/${clip.name}/video?${query}`)).blob());
    const stamp = new Date().toLocaleString("sv").replace(/\D+/g, "-");
    Object.assign(document.createElement("a"), { href, download: `a2of-${stamp}.mp4` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    report(`The clip could not be saved: ${error.message}`);
  }
  Object.assign(byId("save"), { disabled: false, textContent: "Save clip" });
}

async function showLive() {
  liveRequest = new AbortController();
  const moment = await fetchMoment(`live?shown=${liveNumber}`, liveRequest.signal);
  if (!moment || clip) return;
  liveNumber = moment.number;
  drawMoment(moment, false);
  byId("freeze").disabled = false;
}

async function showFrozen() {
  const [asked, index] = [clip, clip.index];
  if (asked.drawn === index) return;
  asked.drawn = index;
  const moment = await fetchMoment(`clips/${asked.name}/${index}`);
  if (clip !== asked) return;
  drawMoment(moment, true);
  byId("position").textContent = `${(clip.times_us[index] / 1e6).toFixed(3)} s · ${index + 1} / ${clip.times_us.length}`;
}

async function pictureLoop() {
  for (let before = await nextPaint(); ; ) {
    const now = await nextPaint();
    if (playing) advance(Math.min(now - before, 250));
    before = now;
    try {
      await (clip ? showFrozen() : showLive());
    } catch (error) {
      if (error.name === "AbortError") continue;
      if (clip) report("The viewer no longer has this clip. Go live, and freeze again.");
      await sleep(500);
    }
  }
}

async function updateStatus() {
  const wantsFlow = !byId("flow-pane").hidden && !document.hidden;
  const summary = await ask(wantsFlow ? "status?flow=1" : "status").then((answer) => answer.json()).catch(() => null);
  streamState = summary?.state ?? "offline";
  showState();
  if (summary) showStatus(summary);
}

for (const layout of ["stream", "both"]) {
  byId(`layout-${layout}`).onclick = () => {
    document.body.dataset.layout = layout;
    for (const other of ["stream", "both"]) byId(`layout-${other}`).setAttribute("aria-pressed", other === layout);
    redraw();
  };
}
byId("show-flow").onclick = () => {
  byId("show-flow").setAttribute("aria-pressed", byId("flow-pane").hidden);
  byId("flow-pane").toggleAttribute("hidden");
  redraw();
  updateStatus();
};
byId("freeze").onclick = toggleFrozen;
byId("play").onclick = () => setPlaying(!playing);
byId("save").onclick = save;
byId("scrub").oninput = () => {
  seek(byId("scrub").valueAsNumber);
  setPlaying(false);
};
onresize = () => clip && drawTicks(byId("ticks"), clip.times_us.length, clip.captured);
onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key.toLowerCase() === "f") byId("freeze").click();
  else if (event.key === " " && !event.target.matches("button")) byId(clip ? "play" : "freeze").click();
  else if (step && clip) {
    seek(clip.index + step);
    setPlaying(false);
  } else return;
  event.preventDefault();
};

pictureLoop();
updateStatus();
setInterval(updateStatus, 500);
