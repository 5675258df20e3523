// The form that starts an evaluation. Nothing but the user changes what is filled in.
import { estimate, submit } from "./api.js";
import { chosenDataset } from "./datasets.js";
import { $, button, el, fill, reporting, setOptions, sleep, whileBusy } from "./dom.js";
import { refreshJobs } from "./jobs.js";
import { OptionFields, USUAL_THREAT, defaultsOf, setMethods } from "./options.js";
import { onService, service } from "./service.js";

const EPSILONS = {
  linf: { title: "Epsilon /255", input: { min: 1, max: 255, step: 1, value: 4 }, spec: (value) => `${value}/255` },
  l2: { title: "Epsilon, L2", input: { min: 0.01, max: 1000, step: "any", value: 3 }, spec: Number },
};
const PAUSE_S = 0.3;
const form = $("#evaluation");
const ticked = new Map(); // The purifiers that the user has ticked or unticked.
const specOf = new WeakMap(); // For each attack's row, a function that gives its specification.
let estimating = new AbortController();

onService(() => {
  const usual = ["none", service.default_purifier];
  const chip = ({ name }) => {
    const box = el("input", { type: "checkbox", value: name, checked: ticked.get(name) ?? usual.includes(name) });
    return el("label.choice", box, name);
  };
  fill($("#purifiers"), service.evaluation_purifiers.map(chip));
  $("#certify").hidden = !service.evaluation_purifiers.some(({ certifies }) => certifies);
});

function addAttack() {
  const threat = el("select");
  const method = el("select.method");
  const epsilon = el("input", { type: "number", required: true });
  const epsilonTitle = el("span");
  const options = new OptionFields(["epsilon"]);
  const row = el(
    "div.attack",
    el("label", "The attacker has", threat),
    el("label", "Method", method),
    el("label", epsilonTitle, epsilon),
    options.element,
    button("Remove", () => removeAttack(row), { className: "quiet" }),
  );
  let unit;
  row.onchange = () => {
    setMethods(method, threat.value);
    const defaults = defaultsOf(method.value, threat.value);
    options.show(defaults);
    epsilon.disabled = !("epsilon" in defaults);
    const wanted = EPSILONS[options.values().norm ?? "linf"];
    if (wanted !== unit) Object.assign(epsilon, wanted.input);
    unit = wanted;
    epsilonTitle.textContent = unit.title;
  };
  specOf.set(row, () => {
    const spec = { name: method.value, threat: threat.value, ...options.values() };
    return epsilon.disabled ? spec : { ...spec, epsilon: unit.spec(epsilon.value) };
  });
  setOptions(threat, service.threats.map(({ name, title }) => [name, title]), USUAL_THREAT);
  row.onchange();
  $("#attacks").append(row);
  return threat;
}

function removeAttack(row) {
  row.remove();
  showEstimate();
  $("#add-attack").focus();
}

function showAttackChoice() {
  const suite = $("[value=suite]", form);
  suite.disabled = form.elements.certify.checked; // The service runs no suite beside certification.
  if (suite.disabled && suite.checked) form.elements.attacks.value = "none";
  const own = form.elements.attacks.value === "own";
  $("#own-attacks").hidden = $("#own-attacks").disabled = !own;
  if (own && !$("#attacks").hasChildNodes()) addAttack();
}

/** Undefined asks for the service's suite, and an empty list for no attack. */
function chosenAttacks() {
  const choice = form.elements.attacks.value;
  if (choice === "suite") return undefined;
  if (choice === "none") return [];
  const attacks = [...$("#attacks").children].map((row) => specOf.get(row)());
  if (!attacks.length) throw new Error("Add an attack, or choose to run none.");
  return attacks;
}

function chosenSpec() {
  const purifiers = [...form.querySelectorAll("#purifiers :checked")].map((input) => input.value);
  if (!chosenDataset()) throw new Error("Upload a dataset first.");
  if (!purifiers.length) throw new Error("Choose at least one purifier.");
  return {
    dataset: chosenDataset(),
    name: form.elements.name.value.trim() || undefined,
    trust_labels: form.elements.trust_labels.checked,
    purifiers,
    attacks: chosenAttacks(),
    limit: form.elements.limit.valueAsNumber || null,
    certify: form.elements.certify.checked ? {} : null,
  };
}

/** Says how long the form's evaluation would take, once the user pauses. A form that cannot run has no estimate. */
async function showEstimate() {
  estimating.abort();
  estimating = new AbortController();
  const { signal } = estimating;
  try {
    await sleep(PAUSE_S, signal);
    $("#estimate").textContent = (await estimate(chosenSpec(), signal)).text;
  } catch {
    if (!signal.aborted) $("#estimate").textContent = ""; // Start will name the fault.
  }
}

async function start() {
  let job;
  await whileBusy($("#start"), "Starting", async () => {
    job = await submit(chosenSpec());
    await refreshJobs();
  });
  // Only now, since this scrolls, and the second half of a double click could land on Cancel.
  if (job) document.getElementById(`job-${job.id}`)?.focus();
}

$("#purifiers").onchange = ({ target }) => ticked.set(target.value, target.checked);
$("#attack-choice").onchange = $("#certify").onchange = showAttackChoice;
$("#add-attack").onclick = () => {
  addAttack().focus();
  showEstimate();
};
form.oninput = $("#datasets").onchange = showEstimate;
form.onsubmit = (event) => {
  event.preventDefault();
  reporting($("#evaluation-error"), start);
};
