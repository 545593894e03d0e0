// Fetches a moment from the viewer, and draws it into the panes.

import { byId, short } from "./drawing.js";

const PANES = ["stream", "camera", "flow"];

export async function ask(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// Null if there was nothing new. Pictures for hidden panes are not decoded.
export async function fetchMoment(path, signal) {
  const bytes = new Uint8Array(await (await ask(path, { signal })).arrayBuffer());
  if (!bytes.length) return null;
  let start = bytes.indexOf(10) + 1;
  const moment = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  const shown = [true, document.body.dataset.layout === "both", !byId("flow-pane").hidden];
  const decoding = moment.sizes.map((size, i) => {
    const jpeg = bytes.subarray(start, (start += size));
    return size && shown[i] ? createImageBitmap(new Blob([jpeg])).catch(() => null) : null;
  });
  return { ...moment, pictures: await Promise.all(decoding) };
}

export function drawMoment(moment, frozen) {
  byId("empty").hidden = true;
  byId("panes").hidden = false;
  const size = moment.pictures[0] ? `${moment.pictures[0].width} × ${moment.pictures[0].height}` : "";
  const kind = moment.interpolated ? "interpolated" : "captured";
  byId("stream-note").textContent = frozen ? kind : size;
  byId("camera-note").textContent = frozen ? `held for ${(moment.held_us / 1000).toFixed(1)} ms` : "captured frames only";
  byId("degraded").textContent = moment.degraded ?? "";
  byId("flow-note").textContent = moment.sizes[2]
    ? `brightest at ${short(Math.round(moment.flow_scale_px))} px a pair`
    : frozen ? "none was received for this frame" : "waiting for interpolated frames";
  moment.pictures.forEach((picture, i) => {
    const canvas = byId(PANES[i]);
    if (picture && (canvas.width !== picture.width || canvas.height !== picture.height)) {
      Object.assign(canvas, { width: picture.width, height: picture.height });
    }
    if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
    else canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    picture?.close();
  });
}
