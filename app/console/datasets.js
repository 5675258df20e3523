// Uploading, choosing and deleting datasets.
import { checkSize, json, remove, service, uploadDataset } from "./api.js";
import { $, button, count, el, onFile, reporting } from "./dom.js";

const MAX_SKIPPED_SHOWN = 100;
const guarded = (work) => reporting($("#dataset-error"), work);

export const chosenDataset = () => $("#datasets :checked")?.value;

export function showDatasets(chosen = chosenDataset()) {
  return guarded(async () => {
    const datasets = (await json("admin/datasets")).reverse();
    const selected = datasets.find(({ id }) => id === chosen) ?? datasets[0];
    $("#datasets").replaceChildren(...datasets.map((dataset) => row(dataset, dataset === selected)));
  });
}

function row({ id, images, labelled, skipped }, checked) {
  const title = `${count(images, "image")}, ${labelled ? "labelled" : "no labels"}`;
  const reasons = skipped.slice(0, MAX_SKIPPED_SHOWN).map(({ name, reason }) => el("li", el("code", name), " ", reason));
  const discard = () =>
    guarded(async () => {
      if (!confirm(`Delete the dataset of ${title}? Its reports remain.`)) return;
      await remove("datasets", id);
      await showDatasets();
      $("#archive").focus();
    });
  return el(
    "li",
    el("label", el("input", { type: "radio", name: "dataset", value: id, checked }), el("span", el("b", title), el("small", id))),
    button("Delete", discard, { ariaLabel: `Delete dataset ${id}` }),
    skipped.length > 0 && el("details", el("summary", `${count(skipped.length, "file")} skipped`), el("ul", reasons)),
  );
}

onFile($("#archive"), async (file) => {
  $("#dataset-status").textContent = `Uploading and reading ${file.name}`;
  await guarded(async () => {
    checkSize(file, service.max_dataset_mb);
    await showDatasets((await uploadDataset(file)).id);
  });
  $("#dataset-status").textContent = "";
});
