// Pages are built from elements and text, never from HTML, so a name can only ever be text.

export const $ = (selector, root = document) => root.querySelector(selector);

/** `el("p.note", {title: "x"}, "text", child)`. The properties are optional, and false children are dropped. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  element.append(...content.flat(2).filter(Boolean));
  return element;
}

export const button = (text, onclick, properties) => el("button", { type: "button", onclick, ...properties }, text);
export const options = (names, chosen) => names.map((name) => new Option(name, name, false, name === chosen));
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Runs some work, and shows its failure in `place`. */
export async function reporting(place, work) {
  place.textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") place.textContent = error.message;
  }
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls back with a file that is chosen in `input`, or dropped anywhere while `input` is in view. */
export function onFile(input, take) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = ""; // Or choosing the same file again would do nothing.
    if (file) take(file);
  };
  const transferred = (event, [file]) => {
    if (!file) return;
    event.preventDefault();
    if (input.checkVisibility()) take(file);
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => transferred(event, event.dataTransfer.files));
  addEventListener("paste", (event) => transferred(event, event.clipboardData.files));
}

export function showProgress(place, job) {
  const left = job.eta_seconds && (job.eta_seconds < 90 ? `${Math.ceil(job.eta_seconds)} s` : `${Math.round(job.eta_seconds / 60)} min`);
  if (job.progress) $("progress", place).value = job.progress;
  else $("progress", place).removeAttribute("value");
  $("span", place).textContent =
    job.status === "queued"
      ? "Waiting for a job worker to load the models"
      : `${Math.floor(100 * job.progress)}%${left ? `, about ${left} left` : ""}`;
}
