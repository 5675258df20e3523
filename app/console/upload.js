// Uploading a dataset. If the service asks how to read it, the file is kept, to be sent again with the answer.
import { checkSize, uploadDataset } from "./api.js";
import { refreshDatasets } from "./datasets.js";
import { $, onFile, reporting, whileBusy } from "./dom.js";
import { refreshService, service } from "./service.js";

const NEEDS_OPTIONS = ["split_needed", "bad_labels", "unknown_labels", "ambiguous_labels"];
const form = $("#upload");
const again = $("#upload-again");
const pending = new Set(); // The files that are being sent, or wait for their turn.
let queue = Promise.resolve();
let refused = null;

function enqueue(file) {
  const key = `${file.size} ${file.name}`;
  if (pending.has(key)) return;
  pending.add(key);
  queue = queue.then(async () => {
    await reporting($("#dataset-error"), () => whileBusy($("#archive-drop"), `Uploading and reading ${file.name}`, () => upload(file)));
    pending.delete(key);
  });
}

async function upload(file) {
  refused = null;
  again.hidden = true;
  checkSize(file, service.max_dataset_mb);
  await refreshService(); // A changed token is better found before gigabytes are sent.
  const fields = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  let dataset;
  try {
    dataset = await uploadDataset(file, fields.filter(([, value]) => value));
  } catch (error) {
    keep(file, error);
    throw error;
  }
  form.reset(); // The options were for that file.
  await refreshDatasets({ wanted: dataset.id });
}

function keep(file, error) {
  refused = file;
  again.textContent = `Upload ${file.name} again`;
  again.hidden = false;
  if (NEEDS_OPTIONS.includes(error.code)) $("#reading").open = true;
}

onFile($("#archive"), enqueue);
$("#archive").onclick = (event) => {
  if (event.detail > 1) event.preventDefault(); // A double click opens one chooser.
};
form.onsubmit = (event) => {
  event.preventDefault();
  if (refused) enqueue(refused);
};
