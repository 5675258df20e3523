// The form that starts an evaluation.
import { attackSpec, service, submit, takesEpsilon } from "./api.js";
import { chosenDataset } from "./datasets.js";
import { $, button, el, options, reporting } from "./dom.js";
import { showJobs } from "./jobs.js";

const THREATS = [...document.querySelectorAll("[name=threat]")].map((input) => input.value);
const form = $("#evaluation");

export function setUpEvaluation() {
  const usual = ["none", service.default_purifier];
  const chip = ({ name }) => el("label", el("input", { type: "checkbox", value: name, checked: usual.includes(name) }), name);
  $("#purifiers").replaceChildren(...service.purifiers.map(chip));
  $("#certify").hidden = !service.purifiers.some(({ certifies }) => certifies);
}

function addAttack() {
  const method = el("select.method", options(service.attacks.map(({ name }) => name), "pgd"));
  const threat = el("select", options(THREATS, "classifier"));
  const adapted = el("input", { type: "checkbox" });
  const epsilon = el("input", { type: "number", min: 1, max: 255, value: 4, required: true });
  const drop = () => {
    row.remove();
    $("#suite").hidden = $("#attacks").hasChildNodes();
    $("#add-attack").focus();
  };
  const row = el(
    "div.row",
    el("label.grow", "Method", method),
    el("label.grow", "Threat", threat),
    el("label", "Epsilon /255", epsilon),
    el("label.inline", { title: "The attacker also has the classifier as the default purifier adapts it." }, adapted, "Adapted"),
    button("Remove", drop),
  );
  row.onchange = () => {
    epsilon.disabled = !takesEpsilon(method.value);
    adapted.disabled = threat.value !== "classifier";
    adapted.checked &&= !adapted.disabled;
  };
  row.spec = () => ({ ...attackSpec(method.value, threat.value, epsilon.value), adapted: adapted.checked || null });
  $("#attacks").append(row);
  $("#suite").hidden = true;
  method.focus();
}

$("#add-attack").onclick = addAttack;
form.onsubmit = (event) => {
  event.preventDefault();
  reporting($("#evaluation-error"), async () => {
    const purifiers = [...form.querySelectorAll("#purifiers :checked")].map((input) => input.value);
    if (!chosenDataset()) throw new Error("Upload a dataset first.");
    if (!purifiers.length) throw new Error("Choose at least one purifier.");
    $("#jobs-title").focus(); // Also keeps a second press of Enter from starting a second job.
    await submit({
      dataset: chosenDataset(),
      purifiers,
      attacks: [...$("#attacks").children].map((row) => row.spec()),
      limit: form.elements.limit.valueAsNumber || null,
      certify: form.elements.certify.checked ? {} : null,
    });
    await showJobs();
  });
};
