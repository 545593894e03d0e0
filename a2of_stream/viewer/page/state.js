// The stream's state: its pill, its sentence, and whether the picture and the numbers are current.

import { byId } from "./drawing.js";

// The label, the colour, and whether frames flow.
const STATES = {
  live: ["Live", "teal", true],
  warping: ["Live", "amber", true],
  "too slow": ["Too slow", "amber", true],
  breaks: ["Live", "amber", true],
  "no events": ["No events", "red", true],
  building: ["Building an engine", "amber", true],
  "no engine": ["No engine", "red", true],
  "no camera": ["No camera", "red", false],
  waiting: ["Waiting", "dim", false],
  refused: ["Refused", "red", false],
  starting: ["Starting", "amber", false],
  ended: ["Ended", "dim", false],
  gone: ["Pipeline gone", "red", false],
  silent: ["Silent", "red", false],
  offline: ["Viewer stopped", "red", false],
};

export const OFFLINE = { state: "offline", sentence: "The viewer does not answer. Is `a2of-stream view` still running?" };
export const isFlowing = (state) => STATES[state][2];

// Only a change is written, so that the text can be selected and a screen reader says it once.
function write(id, text) {
  const element = byId(id);
  element.hidden = !text;
  if (element.dataset.text === text) return;
  element.dataset.text = text;
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...text.split("`").map((piece, i) => (i % 2 ? code(piece) : piece)));
}

export function showState({ state, sentence, command }) {
  const [label, colour, flowing] = STATES[state];
  write("state", label);
  write("sentence", sentence ?? "");
  write("command", command ?? "");
  byId("state").className = `pill ${colour}`;
  Object.assign(byId("notice"), { className: colour, hidden: !sentence });
  document.body.classList.toggle("stopped", !flowing);
}

export const showProblem = (problem) => write("problem", problem ?? "");
