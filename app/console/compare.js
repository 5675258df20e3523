// The view at #compare/OLD/NEW: two evaluations of the same images. #compare/NEW chooses the baseline.
import { call, jobPath } from "./api.js";
import { $, el, fill, reporting, setOptions, table } from "./dom.js";
import { count, percent, when } from "./format.js";
import { nameOf } from "./jobs.js";
import { threatTitle } from "./options.js";

const form = $("#compared");
const { baseline, candidate } = form.elements;

export function showComparison(signal, oldId, newId) {
  fill($("#comparison"));
  reporting($("#comparison-error"), async () => {
    const jobs = (await call("admin/evaluations", { signal })).filter((job) => job.status === "finished").reverse();
    if (!oldId) [oldId, newId] = pairFor(newId, jobs);
    const options = jobs.map((job) => [job.id, `${nameOf(job)}, ${when(job.created)}`]);
    for (const [select, id] of [[baseline, oldId], [candidate, newId]]) {
      setOptions(select, options);
      select.value = id;
    }
    if (!oldId) throw new Error("There is no other finished evaluation to compare this one with.");
    history.replaceState(null, "", `#compare/${oldId}/${newId}`);
    const comparison = await call(`${jobPath(newId)}/comparison`, { query: { baseline: oldId }, signal });
    fill($("#comparison"), verdict(comparison), accuracies(comparison), changedImages(comparison));
  });
}

/** The job and its nearest neighbour, the older first. One of the same dataset is preferred, and then an earlier one. */
function pairFor(id, newestFirst) {
  const index = newestFirst.findIndex((job) => job.id === id);
  if (index < 0) return [undefined, id];
  const earlier = newestFirst.slice(index + 1);
  const others = [...earlier, ...newestFirst.slice(0, index).reverse()];
  const other = others.find((job) => job.spec.dataset === newestFirst[index].spec.dataset) ?? others[0];
  return !other || earlier.includes(other) ? [other?.id, id] : [id, other.id];
}

function verdict(comparison) {
  const [tone, headline] = headlineOf(comparison);
  const notes = comparison.notes.map((note) => el("p.flag", note));
  return [el(`div.verdict.${tone}`, el("b", headline), el("p", comparison.text)), notes];
}

function headlineOf({ regressed, rows }) {
  if (regressed) return ["bad", "The new run is worse."];
  if (rows.some((row) => row.new < row.old)) return ["warn", "Some figures fell, but chance could explain it."];
  return ["good", "No figure fell."];
}

const attackOf = ({ threat, title }) => el("div", threatTitle(threat), threat && el("small", title));

function accuracies({ rows, images }) {
  const line = (row) => [
    attackOf(row),
    row.purifier,
    percent(row.old),
    el("div", el("b", percent(row.new)), " ", row.regressed && el("span.badge.bad", "regressed")),
    String(row.lost),
    String(row.gained),
    row.p_value < 0.001 ? "under 0.001" : row.p_value.toFixed(3),
  ];
  return el(
    "section.card",
    el("h2", `Accuracy on ${count(images, "image")}`),
    el("p.note", "An image is lost if it was right and is now wrong. The p-value is the chance of such a fall between equal runs."),
    table(["The attacker has", "Purifier", "Baseline", "New", "Lost", "Gained", "p-value"], rows.map(line)),
  );
}

function changedImages({ changed, changes }) {
  const line = (change) => [
    el("code", change.name),
    change.class_name,
    attackOf(change),
    change.purifier,
    change.old,
    el("div", change.new, " ", el(`span.badge.${change.lost ? "bad" : "good"}`, change.lost ? "lost" : "gained")),
  ];
  const headings = ["Image", "Its label", "The attacker has", "Purifier", "Baseline said", "New says"];
  return el(
    "section.card",
    el("h2", "Images that changed"),
    changed.length < changes && el("p.note", `The first ${changed.length} of ${count(changes, "change")}.`),
    changed.length ? table(headings, changed.map(line)) : el("p.note", "None."),
  );
}

form.onchange = () => {
  if (baseline.value && candidate.value) location.hash = `#compare/${baseline.value}/${candidate.value}`;
};
