// Step 1 of "Try it": a photo, before and after purifying.
import { blob, checkSize, service } from "./api.js";
import { setTarget } from "./attack.js";
import { $, button, el, onFile, options, reporting } from "./dom.js";
import { look, panel, picture, predictions, showPanels } from "./panels.js";

const FIRST_SAMPLE = "coffee.jpg";
let source = FIRST_SAMPLE; // A sample's name, or a file.
let loading = new AbortController();

export function setUpPhoto() {
  const samples = service.samples.map((name) =>
    button(el("img", { src: `static/${name}`, alt: name.split(".")[0] }), () => show(name), { value: name }),
  );
  const names = service.purifiers.map(({ name }) => name).filter((name) => name !== "none" || name === service.default_purifier);
  $("#samples").replaceChildren(...samples);
  $("#purifier").replaceChildren(...options(names, service.default_purifier));
  show(source);
}

function show(chosen) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const status = (text) => signal.aborted || ($("#photo-status").textContent = text);
  source = chosen;
  for (const sample of $("#samples").children) sample.ariaPressed = sample.value === chosen;
  setTarget(null);
  $("#photo-panels").ariaBusy = true;
  return reporting($("#photo-error"), async () => {
    let panels = [];
    try {
      const file = typeof chosen === "string" ? await blob(`static/${chosen}`, { signal }) : chosen;
      checkSize(file, service.max_upload_mb);
      const request = { signal, onWait: status };
      const defended = await look(file, $("#purifier").value || service.default_purifier, request);
      const bare = service.purifiers.some(({ name }) => name === "none") && (await look(file, "none", request));
      signal.throwIfAborted();
      panels = [original(file, bare), purified(defended)];
      if (bare) setTarget({ bare, defended });
    } finally {
      status("");
      if (!signal.aborted) {
        showPanels($("#photo-panels"), ...panels);
        $("#photo-panels").ariaBusy = false;
      }
    }
  });
}

function original(file, bare) {
  const image = picture(bare ? bare.image : file, "The original photo");
  if (bare) return panel("Original", "the bare classifier says", image, predictions(bare.answer));
  // Cropped as the service crops it, so that the two pictures line up.
  const { size, resize } = service.input ?? {};
  image.onload = () => (image.style.scale = image.naturalWidth === size && image.naturalHeight === size ? 1 : resize / size);
  const why = "Only the admin may ask the bare classifier, so that callers cannot go round the defence.";
  return panel("Original", "as you sent it", image, el("p.note", why), el("button.sign-in", "Sign in to compare"));
}

function purified({ image, answer }) {
  const subtitle = `by ${answer.purifier}, in ${Math.round(answer.timing_ms.total)} ms`;
  return panel("Purified", subtitle, picture(image, "The purified photo"), predictions(answer));
}

onFile($("#photo"), show);
$("#purifier").onchange = () => show(source);
