// The list of datasets. The chosen one shows what the service understood of it.
import { call, remove } from "./api.js";
import { $, actionButton, bar, el, facts, fill } from "./dom.js";
import { count, when } from "./format.js";

const MAX_CLASSES_UNFOLDED = 6;
const MAX_SKIPPED_SHOWN = 100;
const list = $("#datasets");
let rows = new Map(); // By id. A dataset never changes, so its row is kept, with whatever the user has unfolded.

export const chosenDataset = () => $("[name=dataset]:checked", list)?.value;

/** Lists them anew, and chooses `wanted`. By default the choice stays, or falls on the newest that will last. */
export async function refreshDatasets({ wanted, signal } = {}) {
  const datasets = (await call("admin/datasets", { signal })).reverse();
  const usable = datasets.filter((dataset) => !dataset.error);
  const lasting = usable.find((dataset) => !dataset.expires);
  const chosen = [wanted, chosenDataset(), lasting?.id].find((id) => usable.some((dataset) => dataset.id === id));
  rows = new Map(datasets.map((dataset) => [dataset.id, rows.get(dataset.id) ?? row(dataset)]));
  fill(list, [...rows.values()]);
  if (chosen) $("input", rows.get(chosen)).checked = true;
  list.dispatchEvent(new Event("change"));
}

function row(dataset) {
  const { id, images, labelled, expires, error } = dataset;
  const name = dataset.name ?? id;
  const about = [count(images, "image"), labelled ? "labelled" : "no labels", expires && `deleted on ${when(expires)}`];
  const discard = async () => {
    if (!confirm(`Delete the dataset “${name}”? Its reports remain.`)) return;
    await remove("datasets", id);
    await refreshDatasets();
    $("#archive").focus();
  };
  const radio = el("input", { type: "radio", name: "dataset", value: id, disabled: Boolean(error) });
  return el(
    "li.choice",
    el("label", radio, el("span", el("b", name), !error && el("small", about.filter(Boolean).join(", ")))),
    actionButton("Delete", $("#dataset-error"), discard, { className: "quiet", ariaLabel: `Delete ${name}` }),
    error ? el("p.error", error) : understood(dataset),
  );
}

function understood({ id, labelled, label_source, split, classes, examples, skipped }) {
  const example = ({ name, class_name, image }) =>
    el("figure", { title: name }, el("img", { src: image, alt: name }), el("figcaption", class_name ?? "no label"));
  const reason = ({ name, reason }) => el("li", el("code", name), " ", reason);
  const reasons = el("ul.long", { tabIndex: 0 }, skipped.slice(0, MAX_SKIPPED_SHOWN).map(reason));
  return el(
    "div.understood",
    facts(["Labels from", label_source], ["Split", split], ["Id", el("code", id)]),
    !labelled && el("p.flag", "With no labels, the classifier's answers on the clean images stand in for them."),
    examples.length > 0 && el("div.examples", examples.map(example)),
    classes.length > 0 && classCounts(classes),
    skipped.length > 0 && el("details", el("summary", `${count(skipped.length, "file")} skipped`), reasons),
  );
}

function classCounts(classes) {
  const most = classes[0].images;
  const line = ({ name, images }) => el("li", el("span.label", name), el("span", images.toLocaleString("en")), bar(images / most));
  return el(
    "details",
    { open: classes.length <= MAX_CLASSES_UNFOLDED },
    el("summary", `Images in ${count(classes.length, "class", "classes")}`),
    el("ol.counts.long", { tabIndex: 0 }, classes.map(line)),
  );
}
