// Shows the pipeline's status. All that comes from the stream is set as text, never as markup.

import { byId, plot, short } from "./drawing.js";

const entries = (value) => (value && typeof value === "object" ? Object.entries(value) : []);
const words = (name) => name.replaceAll("_", " ");
const totalLosses = (status) => entries(status.losses).reduce((sum, [, count]) => sum + (Number(count) || 0), 0);

function list(id, items) {
  const rows = items.map(([label, value, colour]) => {
    const row = Object.assign(document.createElement("li"), { textContent: label });
    row.append(Object.assign(document.createElement("b"), { textContent: value }));
    if (colour) row.className = colour;
    return row;
  });
  byId(id).replaceChildren(...rows);
}

function sourceFact([role, source]) {
  const unwell = source?.state && source.state !== "streaming";
  const notes = [unwell && source.state, source?.failure, source?.restarts > 0 && `restarts: ${source.restarts}`];
  return [words(role), [source?.name, ...notes].filter(Boolean).join(" · "), unwell && "red"];
}

export function showStatus({ endpoint, statuses, lost }) {
  const all = statuses.filter((status, i) => !status.final || i === statuses.length - 1);
  const now = all.at(-1) ?? {};
  const ages = all.map((status) => (now.sent_unix_us - status.sent_unix_us) / 1e6);
  const column = (group, name) => all.map((status) => status[group]?.[name] ?? NaN);

  byId("endpoint").textContent = endpoint;
  list("facts", [...entries(now.sources).map(sourceFact), ...(now.backend ? [["engine", now.backend]] : [])]);

  byId("rate").textContent = short(now.rates?.sent_fps);
  plot(byId("rate-plot"), ages, { teal: column("rates", "sent_fps"), amber: column("rates", "captured_fps") });
  list("rate-parts", [
    ["sent", short(now.rates?.sent_fps), "teal"],
    ["captured", short(now.rates?.captured_fps), "amber"],
    ["events/s", short(now.rates?.events_per_s)],
  ]);

  const colours = { total: "violet", interval: "amber" };
  const delays = entries(now.delays_ms).map(([stage, ms]) => [words(stage), short(ms), colours[stage]]);
  // Any interpolator waits one input interval for the second frame. The total is what this pipeline adds to that.
  const waits = [now.delays_ms?.interval, now.delays_ms?.total].filter(Number.isFinite);
  byId("delay").textContent = waits.map(short).join(" + ") || "–";
  plot(byId("delay-plot"), ages, { violet: column("delays_ms", "total"), amber: column("delays_ms", "interval") });
  list("delay-parts", [...delays.filter((part) => part[2]), ...delays.filter((part) => !part[2])]);

  const totals = all.map(totalLosses);
  const perSecond = totals.map((total, i) => (total - totals[i - 1]) / Math.max(0.5, ages[i - 1] - ages[i]));
  const causes = [...entries(now.losses), ["missed by this viewer", lost]].filter(([, count]) => count > 0);
  byId("losses").textContent = short(totals.at(-1));
  plot(byId("loss-plot"), ages, { red: perSecond });
  list("loss-parts", [
    ["per second", short(perSecond.at(-1)), "red"],
    ...causes.map(([cause, count]) => [words(cause), short(count)]),
  ]);
}
