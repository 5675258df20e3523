// Step 1 of "Try it": a photo, before and after purifying. The address names it: #try/dog, or #try/own.
import { call, checkSize } from "./api.js";
import { setTarget } from "./attack.js";
import { $, el, fill, onFile, reporting, setOptions } from "./dom.js";
import { classify, decode, panel, picture, predictions, purify, showPanels } from "./panels.js";
import { onService, refreshService, serves, service } from "./service.js";
import SAMPLES from "./samples.json" with { type: "json" };

const OWN = "own";
const purifier = $("#purifier");
let ownFile = null;
let chosen = null; // A sample's name, or OWN.
let showing = []; // What the panels were made from, so that coming back to the view keeps them and any attack.
let loading = new AbortController();

const nameOf = (sample) => sample.file.split(".")[0];
const offeredSamples = () => SAMPLES.filter(({ file }) => service.samples.includes(file));

onService(() => {
  const link = (sample) => el("a", { href: `#try/${nameOf(sample)}` }, el("img", { src: `static/${sample.file}`, alt: sample.label }));
  fill($("#samples"), offeredSamples().map(link));
  const names = service.purifiers.map(({ name }) => name);
  const defences = names.filter((name) => name !== "none" || name === service.default_purifier);
  setOptions(purifier, defences.map((name) => [name, name]), service.default_purifier);
});

export function showPhoto(_leaving, name) {
  const available = [...offeredSamples().map(nameOf), ...(ownFile ? [OWN] : [])];
  chosen = [name, chosen, available[0]].find((candidate) => available.includes(candidate));
  history.replaceState(null, "", chosen ? `#try/${chosen}` : "#try");
  for (const link of $("#samples").children) link.ariaCurrent = link.hash === location.hash ? "true" : null;
  $("#no-photo").hidden = Boolean(chosen);
  if (chosen) update();
}

async function update() {
  const sample = SAMPLES.find((entry) => nameOf(entry) === chosen);
  const wanted = [sample ?? ownFile, purifier.value || service.default_purifier, serves("none")];
  if (wanted.every((value, index) => value === showing[index])) return;
  showing = wanted;
  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  setTarget(null);
  fill($("#photo-credit"), sample ? credit(sample) : ownFile.name);
  $("#photo-panels").ariaBusy = "true";
  $("#photo-retry").hidden = true;

  let panels = [];
  await reporting($("#photo-error"), async () => {
    const file = sample ? await call(`static/${sample.file}`, { as: "blob", signal }) : ownFile;
    panels = await examine(file, wanted[1], signal).catch(offerRetry);
  });
  if (signal.aborted) return;
  showPanels($("#photo-panels"), ...panels);
  $("#photo-panels").ariaBusy = null;
  refreshService().catch(() => {}); // A worker may have started or gone meanwhile.
}

function offerRetry(error) {
  const fileAtFault = error.status < 500 && error.status !== 429;
  if (error.code && !fileAtFault) $("#photo-retry").hidden = false;
  throw error;
}

async function examine(file, purifierName, signal) {
  checkSize(file, service.max_upload_mb);
  // The file is sent once. Its square is what the service would make of it each time, and is far smaller.
  const original = await decode(file, { signal });
  const defended = await classify(original, purifierName, { signal });
  const purified = await purify(original, purifierName, { signal });
  const bare = serves("none") ? await classify(original, "none", { signal }) : null;
  signal.throwIfAborted();
  if (bare) setTarget({ original, bare, defended });
  const took = `by ${defended.purifier}, in ${Math.round(defended.timing_ms.total)} ms`;
  return [
    panel("Original", bare ? "with no defence" : "as decoded", picture(original, "The original photo"), bare ? predictions(bare) : withoutBare()),
    panel("Purified", took, picture(purified, "The purified photo"), predictions(defended)),
  ];
}

function withoutBare() {
  if (service.admin) return el("p.note", "No worker serves the classifier without a purifier.");
  const why = "Only the admin may ask the classifier without the purifier, so that callers cannot go round the defence.";
  return [el("p.note", why), el("button.sign-in", "Sign in to compare")];
}

function credit(sample) {
  if (!sample.source) return `A drawing of the class “${sample.label}”.`;
  const source = el("a", { href: sample.source, target: "_blank", rel: "noreferrer" }, sample.credit);
  return [`A photo of the class “${sample.label}”, by `, source, ` (${sample.licence}).`];
}

onFile($("#photo"), (file) => {
  ownFile = file;
  if (chosen === OWN) update();
  else location.hash = `#try/${OWN}`;
});
purifier.onchange = () => chosen && update();
$("#photo-retry").onclick = () => {
  showing = [];
  update();
};
