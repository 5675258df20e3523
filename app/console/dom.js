// Pages are built from elements and text, never from HTML, so a name can only ever be text.

const DOUBLE_CLICK_S = 0.6;

export const $ = (selector, root = document) => root.querySelector(selector);

/** `el("p.note", {title: "x"}, "text", child)`. The properties are optional, and false children are dropped. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  return fill(element, ...content);
}

/** Replaces an element's children, taking them as `el` does. */
export function fill(element, ...content) {
  element.replaceChildren(...content.flat(2).filter(Boolean));
  return element;
}

export const button = (text, onclick, properties) => el("button", { type: "button", onclick, ...properties }, text);

/** Replaces a select's options, given as [value, text]. What was chosen stays, or else `usual` is chosen. */
export function setOptions(select, options, usual) {
  const values = options.map(([value]) => value);
  const chosen = [select.value, usual].find((value) => values.includes(value));
  fill(select, options.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

export function sleep(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal.reason);
    signal?.addEventListener("abort", abort, { once: true });
    setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, 1000 * seconds);
  });
}

/** Runs some work, and shows its failure in `place`. */
export async function reporting(place, work) {
  place.textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") place.textContent = error.message;
  }
}

/**
 * Runs some work, during which `control` shows a spinner and `text`, and starts no other.
 * After a success it stays busy for the length of a double click, since quick work ends before the second click.
 * It is not `disabled`, which would take the keyboard's focus away.
 */
export async function whileBusy(control, text, work) {
  if (control.ariaBusy) return;
  const label = $(".busy-text", control) ?? control;
  const usual = label.textContent;
  const doubleClickOver = sleep(DOUBLE_CLICK_S);
  label.textContent = text;
  control.ariaBusy = control.ariaDisabled = "true";
  try {
    await work();
    await doubleClickOver;
  } finally {
    label.textContent = usual;
    control.ariaBusy = control.ariaDisabled = null;
  }
}

/** A button that is busy while its work runs, and shows a failure in `errorPlace`. */
export function actionButton(text, errorPlace, work, properties) {
  const control = button(text, () => reporting(errorPlace, () => whileBusy(control, text, work)), properties);
  return control;
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls back with a file that is chosen in `input`, or dropped or pasted anywhere while `input` is in view. */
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

/** A list of terms and their values, given as pairs. A pair with no value is dropped. */
export function facts(...pairs) {
  const given = pairs.filter(([, value]) => value);
  return el("dl.facts", given.map(([term, value]) => el("div", el("dt", term), el("dd", value))));
}

/** A table whose rows each begin with a heading. On a phone each row becomes a block, with its cells labelled. */
export function table(headings, rows) {
  const cell = (content, column) => {
    if (column === 0) return el("th", { scope: "row" }, content);
    const element = el("td", content);
    element.dataset.heading = headings[column];
    return element;
  };
  const head = el("thead", el("tr", headings.map((heading) => el("th", { scope: "col" }, heading))));
  return el("div.scrolls", el("table", head, el("tbody", rows.map((row) => el("tr", row.map(cell))))));
}

/** A bar that is filled to a share from 0 to 1. */
export function bar(share) {
  const filled = el("i");
  filled.style.width = `${100 * share}%`;
  return el("span.bar", filled);
}
