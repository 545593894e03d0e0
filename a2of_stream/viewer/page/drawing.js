// The plots and the timeline.

const PLOT_SECONDS = 60;

export const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

export function short(value) {
  if (!Number.isFinite(value)) return "–";
  const options = Math.abs(value) >= 1e5 ? { notation: "compact" } : {};
  const digits = Math.abs(value) >= 100 && !options.notation ? 0 : 1;
  return value.toLocaleString("en", { ...options, maximumFractionDigits: digits });
}

function cleared(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

// `ages` are seconds before now, and `series` maps a colour's name to a value for each.
export function plot(canvas, ages, series) {
  const { pen, width, height } = cleared(canvas);
  const top = roundedUp(Math.max(2, ...Object.values(series).flat().filter(Number.isFinite).map((v) => v * 1.05)));
  const span = Math.min(PLOT_SECONDS, Math.max(10, ages[0] ?? 0));
  const x = (age) => 34 + (width - 38) * (1 - Math.min(1, age / span));
  const y = (value) => 6 + (height - 12) * (1 - value / top);
  pen.font = `10.5px ${getComputedStyle(canvas).fontFamily}`;
  pen.textAlign = "right";
  pen.textBaseline = "middle";
  for (const level of [0, top / 2, top]) {
    pen.fillStyle = colour("line");
    pen.fillRect(34, Math.round(y(level)), width, 1);
    pen.fillStyle = colour("dim");
    pen.fillText(short(level), 28, y(level));
  }
  for (const [name, values] of Object.entries(series)) {
    const points = ages.map((age, i) => [x(age), y(values[i])]).filter((point) => point.every(Number.isFinite));
    if (!points.length) continue;
    const line = new Path2D();
    for (const point of points) line.lineTo(...point);
    Object.assign(pen, { strokeStyle: colour(name), fillStyle: colour(name), lineWidth: 1.75, lineJoin: "round" });
    pen.stroke(line);
    pen.beginPath();
    pen.arc(...points.at(-1), 2.75, 0, 2 * Math.PI);
    pen.fill();
    line.lineTo(points.at(-1)[0], y(0));
    line.lineTo(points[0][0], y(0));
    const fade = pen.createLinearGradient(0, 0, 0, height);
    fade.addColorStop(0, `${colour(name)}38`);
    fade.addColorStop(1, `${colour(name)}05`);
    pen.fillStyle = fade;
    pen.fill(line);
  }
}

// A tall tick for each captured frame, and a short one for each interpolated frame.
export function drawTicks(canvas, count, captured) {
  const { pen, width, height } = cleared(canvas);
  const x = (index) => Math.round(3 + ((width - 7) * index) / Math.max(1, count - 1));
  pen.fillStyle = `${colour("teal")}70`;
  for (const left of new Set(Array.from({ length: count }, (_, index) => x(index)))) {
    pen.fillRect(left, height / 2 - 4, 1, 8);
  }
  pen.fillStyle = colour("amber");
  for (const index of captured) pen.fillRect(x(index), height / 2 - 9, 1, 18);
}
