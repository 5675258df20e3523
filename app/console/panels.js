// An image beside what the classifier makes of it.
import { blob, json, service } from "./api.js";
import { el, percent } from "./dom.js";

/** What one purifier makes of a file: the image that the classifier sees, and its answer. */
export async function look(file, purifier, request) {
  const detect = purifier !== "none" && service.purifiers.some((entry) => entry.name === purifier && entry.detects);
  const post = { method: "POST", body: file, ...request };
  const answer = await json("classify", { query: { purifier, detect, top_k: 3 }, ...post });
  return { answer, image: await blob("purify", { query: { purifier }, ...post }) };
}

export function picture(file, alt) {
  const image = el("img", { src: URL.createObjectURL(file), alt });
  image.onerror = () => image.replaceWith(el("p.note", "This browser cannot show the format."));
  return image;
}

export function panel(title, subtitle, image, ...details) {
  return el("figure", el("figcaption", el("b", title), el("span", subtitle)), el("div.frame", image), el("div.details", details));
}

export function showPanels(place, ...panels) {
  for (const image of place.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  place.replaceChildren(...panels);
}

/** With `kept`, the top class is marked as unchanged or changed. */
export function predictions({ top_k, suspicious }, kept) {
  const mark = kept !== undefined && el(kept ? "span.badge.good" : "span.badge.bad", kept ? "unchanged" : "changed");
  const rows = top_k.map(({ label, confidence }, rank) =>
    el("li", el("span.label", label, " ", !rank && mark), el("span", percent(confidence)), bar(confidence)),
  );
  const flag = suspicious ? el("p.flag", "Flagged as suspicious.") : el("p.note", "Not flagged. That is no proof that it is clean.");
  return el("div", el("ol.predictions", rows), suspicious !== undefined && flag);
}

function bar(share) {
  const fill = el("i");
  fill.style.width = percent(share);
  return el("span.bar", fill);
}

/** The change between two images of one size, magnified around grey. */
export async function difference(before, after) {
  const [first, second] = await Promise.all([before, after].map(pixelsOf));
  const change = Int16Array.from(second.data, (value, index) => value - first.data[index]);
  const largest = change.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const gain = Math.floor(127 / Math.max(1, largest));
  first.data.set(change.map((value, index) => (index % 4 === 3 ? 255 : 128 + gain * value)));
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
