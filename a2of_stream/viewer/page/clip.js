// A frozen clip: the position in it, and playing and saving it.

import { byId, drawTicks } from "./drawing.js";
import { lead, panes } from "./layout.js";
import { drawMoment } from "./pictures.js";
import { ask, askForJson, askForMoment } from "./requests.js";

export class Clip {
  playing = false;
  released = false;
  index = 0;
  timeUs = Infinity;
  drawn = null;

  // Null if the viewer has no frame yet.
  static async freeze() {
    const clip = Object.assign(new Clip(), await askForJson("clips", {}, { method: "POST" }));
    if (Object.keys(clip.leads).length) return clip;
    clip.release();
    return null;
  }

  release() {
    this.released = true;
    ask(`clips/${this.name}/release`, {}, { method: "POST", keepalive: true }).catch(() => {});
  }

  get timesUs() {
    return this.leads[lead()].times_us;
  }

  // For a new layout or size. It keeps the time.
  fit() {
    byId("scrub").max = this.timesUs.length - 1;
    this.seekTime(Math.min(this.timeUs, this.timesUs.at(-1)));
    drawTicks(byId("ticks"), this.timesUs.length, this.leads[lead()].captured);
  }

  seek(index, timeUs) {
    this.index = Math.max(0, Math.min(this.timesUs.length - 1, index));
    this.timeUs = timeUs ?? this.timesUs[this.index];
    byId("scrub").value = this.index;
  }

  seekTime(timeUs) {
    this.seek(this.timesUs.findLastIndex((time) => time <= timeUs), timeUs);
  }

  advance(elapsedMs) {
    const timeUs = this.timeUs + (1000 * elapsedMs) / byId("slowdown").value;
    if (timeUs > this.timesUs.at(-1) && this.index === this.timesUs.length - 1) this.seek(0);
    else this.seekTime(timeUs);
  }

  async show() {
    const { index, timesUs } = this;
    const wanted = `${index} ${panes()}`;
    if (this.drawn === wanted) return;
    const moment = await askForMoment(`clips/${this.name}/${index}`, { panes: panes() });
    if (this.released) return;
    drawMoment(moment, true);
    this.drawn = wanted;
    byId("position").textContent = `${(timesUs[index] / 1e6).toFixed(3)} s · ${index + 1} / ${timesUs.length}`;
  }

  async save() {
    const video = await ask(`clips/${this.name}/video`, { panes: panes(), slowdown: byId("slowdown").value });
    const href = URL.createObjectURL(await video.blob());
    const stamp = new Date().toLocaleString("sv").replace(/\D+/g, "-");
    Object.assign(document.createElement("a"), { href, download: `a2of-${stamp}.mp4` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
