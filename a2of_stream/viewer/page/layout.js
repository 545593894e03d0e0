// Which panes are shown, and how they share the room.

import { byId } from "./drawing.js";

const LAYOUTS = { stream: ["stream"], both: ["camera", "stream"], predicted: ["camera", "predicted"] };
const EXTRAS = ["events", "flow", "confidence"];
const CAPTION_PX = 40;
const MIN_PANE_PX = 150;

let chosen = null;
let mode;
let frozenLeads = null;
let aspect = 4 / 3;
const extras = new Set();
let onChange = () => {};

const leadOf = (name) => LAYOUTS[name].at(-1);

function isOffered(name) {
  if (frozenLeads) return leadOf(name) in frozenLeads;
  return name !== "predicted" || mode === "predict" || mode === "both";
}

function layout() {
  const preferences = [chosen, mode === "predict" && "predicted", "both", "predicted"];
  return preferences.find((name) => name && isOffered(name));
}

// The timeline that is scrubbed and saved.
export const lead = () => leadOf(layout());
export const panes = () => [...LAYOUTS[layout()], ...EXTRAS.filter((name) => extras.has(name))];

// As many columns as make the pictures largest.
function arrange() {
  const { clientWidth: width, clientHeight: height } = byId("room");
  const count = panes().length;
  const pictureWidth = (columns) => Math.min(width / columns, (height / Math.ceil(count / columns) - CAPTION_PX) * aspect);
  const most = Math.max(1, Math.min(count, Math.floor(width / MIN_PANE_PX)));
  const choices = Array.from({ length: most }, (_, index) => index + 1);
  const best = choices.reduce((a, b) => (pictureWidth(b) > pictureWidth(a) ? b : a));
  byId("room").style.setProperty("--columns", best);
  byId("room").style.setProperty("--fewest-rows", Math.ceil(count / most));
}

function show() {
  for (const name of Object.keys(LAYOUTS)) {
    const button = byId(`layout-${name}`);
    button.setAttribute("aria-pressed", name === layout());
    button.hidden = !isOffered(name);
  }
  for (const name of EXTRAS) byId(`show-${name}`).setAttribute("aria-pressed", extras.has(name));
  for (const figure of byId("panes").children) figure.hidden = !panes().includes(figure.dataset.pane);
  arrange();
}

function change(apply) {
  const before = panes().join();
  apply();
  show();
  if (panes().join() !== before) onChange();
}

export function setMode(now) {
  if (now !== mode) change(() => (mode = now));
}

// A frozen clip offers only the layouts that it has frames for.
export function setFrozenLeads(leads) {
  change(() => (frozenLeads = leads));
}

export function setAspect(now) {
  if (now === aspect) return;
  aspect = now;
  arrange();
}

export function startLayout(listener) {
  onChange = listener;
  for (const name of Object.keys(LAYOUTS)) byId(`layout-${name}`).onclick = () => change(() => (chosen = name));
  for (const name of EXTRAS) byId(`show-${name}`).onclick = () => change(() => extras.delete(name) || extras.add(name));
  new ResizeObserver(() => requestAnimationFrame(arrange)).observe(byId("room"));
  show();
}
