// An image beside what the classifier makes of it.
import { call } from "./api.js";
import { bar, el, fill } from "./dom.js";
import { percent } from "./format.js";
import { service } from "./service.js";

const post = (path, file, request) => call(path, { method: "POST", body: file, waitsForWorker: true, ...request });

export function classify(file, purifier, request) {
  const detect = service.purifiers.some((entry) => entry.name === purifier && entry.detects);
  return post("classify", file, { query: { purifier, detect, top_k: 3 }, ...request });
}

export const purify = (file, purifier, request) => post("purify", file, { as: "blob", query: { purifier }, ...request });

/** The service's own reading of a file, as a PNG. A browser cannot show every format, nor crop as the service does. */
export const decode = (file, request) => post("decode", file, { as: "blob", ...request });

export const picture = (file, alt) => el("img", { src: URL.createObjectURL(file), alt });

export function panel(title, subtitle, image, ...details) {
  const caption = el("figcaption", el("b", title), el("span", subtitle));
  return el("figure", caption, el("div.frame", image), el("div.details", details));
}

export function showPanels(place, ...panels) {
  for (const image of place.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  fill(place, panels);
}

/** With `before`, the answer on the clean photo, the top class is marked as unchanged or changed. */
export function predictions(answer, before) {
  const rows = (answer.top_k ?? [answer]).map(({ label, confidence }) =>
    el("li", el("span.label", label), confidence !== undefined && [el("span", percent(confidence)), bar(confidence)]),
  );
  if (!before) return [el("ol.predictions", rows), suspicion(answer)];
  const kept = answer.class_id === before.class_id;
  const tone = kept ? "good" : "bad";
  const mark = el(`span.badge.${tone}`, kept ? "✓ unchanged" : "✗ changed");
  const outcome = el("p.outcome", mark, !kept && ` from “${before.label}”`);
  return [outcome, el(`ol.predictions.${tone}`, rows), suspicion(answer)];
}

function suspicion({ suspicious }) {
  if (suspicious === undefined) return null;
  return suspicious ? el("p.flag", "Flagged as suspicious. Some clean photos are, too.") : el("p.note", "Not flagged. That is no proof that it is clean.");
}

/** The change between two images of one size, magnified around grey. */
export async function difference(before, after) {
  const [first, second] = await Promise.all([before, after].map(pixelsOf));
  const change = Int16Array.from(second.data, (value, index) => value - first.data[index]);
  const largest = change.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const gain = Math.max(1, Math.floor(127 / Math.max(1, largest)));
  const isAlpha = (index) => index % 4 === 3;
  first.data.set(change.map((value, index) => (isAlpha(index) ? 255 : 128 + gain * value)));
  const canvas = el("canvas", { width: first.width, height: first.height, role: "img", ariaLabel: "The attack's change" });
  canvas.getContext("2d").putImageData(first, 0, 0);
  return { canvas, largest, gain };
}

async function pixelsOf(file) {
  const bitmap = await createImageBitmap(file);
  const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  return context.getImageData(0, 0, bitmap.width, bitmap.height);
}
