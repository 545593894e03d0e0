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

function showRates(rates, methods, mode) {
  const [sent, wanted] = mode === "predict" ? ["predicted_fps", "wanted_predicted_fps"] : ["sent_fps", "wanted_fps"];
  const ifTold = (label, value, colour) => (value > 0 ? [[label, short(value), colour]] : []);
  const shares = entries(methods).filter(([method, share]) => method !== "captured" && share > 0);
  byId("rate").textContent = short(rates?.[sent]);
  list("rate-parts", [
    ...ifTold("asked for", rates?.[wanted]),
    ...(mode === "predict" ? [] : [["sent", short(rates?.sent_fps), "teal"]]),
    ...(mode === "predict" || mode === "both" ? [["predicted", short(rates?.predicted_fps), "green"]] : []),
    ["captured", short(rates?.captured_fps), "amber"],
    ["events/s", short(rates?.events_per_s)],
    ...shares.map(([method, share]) => [`by ${method}`, `${Math.round(100 * share)}%`]),
  ]);
}

function showLatencies({ delays_ms: stages, event_latency_ms: sensor }, mode) {
  const colours = { total: "violet", interval: "amber", prediction: "green" };
  const told = entries(stages).filter(([stage, ms]) => stage !== "prediction" || ms > 0);
  const parts = told.map(([stage, ms]) => [words(stage), short(ms), colours[stage]]);
  if (Number.isFinite(sensor)) parts.push(["event sensor", short(sensor)]);
  // Any interpolator waits one input interval for the second frame. The total is what this pipeline adds to that.
  const waits = mode === "predict" ? [stages?.prediction] : [stages?.interval, stages?.total];
  byId("delay").textContent = waits.filter(Number.isFinite).map(short).join(" + ") || "–";
  list("delay-parts", [...parts.filter((part) => part[2]), ...parts.filter((part) => !part[2])]);
}

// Of a stream that does not flow, the plots and the totals stay, and no number is given as current.
export function showStatus({ statuses, lost }, flowing) {
  const all = statuses.filter((status, i) => !status.final || i === statuses.length - 1);
  const last = all.at(-1) ?? {};
  const now = flowing ? last : {};
  const ages = all.map((status) => (last.sent_unix_us - status.sent_unix_us) / 1e6);
  const column = (group, name) => all.map((status) => status[group]?.[name] ?? NaN);
  const ifPredicting = (...key) => (last.mode === "predict" || last.mode === "both" ? { green: column(...key) } : {});

  list("facts", [...entries(last.sources).map(sourceFact), ...(last.backend ? [["engine", last.backend]] : [])]);

  showRates(now.rates, now.methods, last.mode);
  plot(byId("rate-plot"), ages, {
    teal: column("rates", "sent_fps"),
    amber: column("rates", "captured_fps"),
    ...ifPredicting("rates", "predicted_fps"),
  });

  showLatencies(now, last.mode);
  plot(byId("delay-plot"), ages, {
    violet: column("delays_ms", "total"),
    amber: column("delays_ms", "interval"),
    ...ifPredicting("delays_ms", "prediction"),
  });

  const totals = all.map(totalLosses);
  const perSecond = totals.map((total, i) => (total - totals[i - 1]) / Math.max(0.5, ages[i - 1] - ages[i]));
  const causes = [...entries(last.losses), ["missed by this viewer", lost]].filter(([, count]) => count > 0);
  byId("losses").textContent = short(totals.at(-1));
  plot(byId("loss-plot"), ages, { red: perSecond });
  list("loss-parts", [
    ["per second", short(flowing ? perSecond.at(-1) : NaN), "red"],
    ...causes.map(([cause, count]) => [words(cause), short(count)]),
  ]);
}
