// Draws a moment into the panes, and writes their captions.

import { byId, short } from "./drawing.js";
import { panes, setAspect } from "./layout.js";

const METHODS = { captured: "captured", network: "interpolated", warp: "warped" };
const ON_BIT = 1 << 15;
const [ON, OFF] = [[255, 70, 70, 255], [60, 160, 255, 255]]; // as the legend in style.css
const NOTABLY_OLD_US = 250_000;
const CAPTION_STEP_MS = 500;

const ms = (us) => `${(us / 1000).toFixed(1)} ms`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Live, an age changes with every picture, so the captions give its mean since they were last written.
let agesUs = { camera: [], predicted: [] };
let captionedMs = -Infinity;
let captionedParts = "";

function drawPicture(canvas, picture) {
  const pen = canvas.getContext("2d", { willReadFrequently: canvas.id === "events" });
  if (!picture) return pen.clearRect(0, 0, canvas.width, canvas.height);
  if (canvas.width !== picture.width || canvas.height !== picture.height) {
    Object.assign(canvas, { width: picture.width, height: picture.height });
  }
  pen.drawImage(picture, 0, 0);
}

function drawEvents(canvas, words) {
  const { width, height } = canvas;
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#0006"; // so that events stand out on a bright frame
  pen.fillRect(0, 0, width, height);
  const image = pen.getImageData(0, 0, width, height);
  for (let i = 0; i < words.length; i += 2) {
    const [x, y] = [words[i], words[i + 1] & ~ON_BIT];
    if (x < width && y < height) image.data.set(words[i + 1] & ON_BIT ? ON : OFF, 4 * (y * width + x));
  }
  pen.putImageData(image, 0, 0);
}

function noteAges({ camera, predicted }) {
  if (!predicted) return;
  agesUs.predicted.push(predicted.age_us);
  if (camera) agesUs.camera.push(predicted.age_us + camera.behind_us);
}

function captions({ camera, stream, predicted, events, points, flow, confidence }, frozen) {
  const age = (name) => `${ms(sum(agesUs[name]) / agesUs[name].length)} old`;
  const earlier = ({ behind_us }) => (behind_us > (frozen ? 0 : NOTABLY_OLD_US) ? `, ${ms(behind_us)} earlier` : "");
  const size = stream?.picture ? `${stream.picture.width} × ${stream.picture.height}` : "";
  const held = () => (frozen ? `held for ${ms(camera.behind_us)}` : "captured frames only");
  return {
    camera: camera && (predicted ? age("camera") : held()),
    stream: stream && (frozen ? (METHODS[stream.method] ?? stream.method) : size),
    predicted: predicted && age("predicted"),
    events: points && `${short(points.count)} in ${points.window_us / 1000} ms${earlier(events)}`,
    flow: flow && `up to ${short(Math.round(flow.scale_px))} px a pair${earlier(flow)}`,
    confidence: confidence && `bright is a guess${earlier(confidence)}`,
  };
}

function writeCaptions(parts, frozen) {
  const kinds = `${frozen} ${panes()} ${Object.keys(parts)}`;
  if (!frozen && kinds === captionedParts && performance.now() - captionedMs < CAPTION_STEP_MS) return;
  [captionedParts, captionedMs] = [kinds, performance.now()];
  for (const [name, text] of Object.entries(captions(parts, frozen))) {
    byId(`${name}-note`).textContent = text ?? (frozen ? "none in this clip here" : "none is coming");
  }
  agesUs = { camera: [], predicted: [] };
}

export function drawMoment({ parts }, frozen) {
  for (const name of panes()) drawPicture(byId(name), parts[name]?.picture);
  if (parts.points && parts.events?.picture) drawEvents(byId("events"), parts.points.words);
  const frame = parts.stream ?? parts.predicted ?? parts.camera;
  if (frame?.picture) setAspect(frame.picture.width / frame.picture.height);
  byId("degraded").textContent = parts.stream?.degraded ?? "";
  byId("predicted-degraded").textContent = parts.predicted?.degraded ?? "";
  if (frozen) agesUs = { camera: [], predicted: [] };
  noteAges(parts);
  writeCaptions(parts, frozen);
  for (const part of Object.values(parts)) part.picture?.close();
}
