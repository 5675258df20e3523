// Step 2 of "Try it": attack the photo, and show what the classifier says with and without the purifier.
import { craft } from "./craft.js";
import { $, button, el, facts, fill, reporting, save, whileBusy } from "./dom.js";
import { duration } from "./format.js";
import { reasonForWaiting } from "./jobs.js";
import { OptionFields, USUAL_THREAT, defaultsOf, setMethods, threatNamed } from "./options.js";
import { classify, difference, panel, picture, predictions, purify, showPanels } from "./panels.js";
import { onService, service } from "./service.js";
import { verdict } from "./verdict.js";

const form = $("#attack");
const { method, epsilon } = form.elements;
// The slider is in 255ths, which is L-infinity, and the photo is sent at the classifier's size.
const options = new OptionFields(["epsilon", "norm", "full_size"]);
let target = null; // The photo's PNG, with the bare and the defended answer on it.
let running = new AbortController();

const chosenThreat = () => $("#threats :checked")?.value;

onService(() => {
  const names = service.threats.map(({ name }) => name);
  const chosen = [chosenThreat(), USUAL_THREAT].find((name) => names.includes(name));
  const choice = ({ name, title, description }) =>
    el(
      "label.choice",
      el("input", { type: "radio", name: "threat", value: name, checked: name === chosen }),
      el("b", title),
      el("span", description, " ", el("code", name)),
    );
  fill($("#threats"), service.threats.map(choice));
  const hardened = hardenedLevels(service.default_purifier);
  $("#hardened-lead").hidden = !hardened;
  $("#purifier-lead").hidden = Boolean(hardened);
  epsilon.max = Math.max(epsilon.max, Math.min(254, 2 * hardened));
  if (hardened) epsilon.defaultValue = hardened; // It moves the slider only until the user has.
  showMethods();
});

/** The epsilon, in 255ths, that a purifier's classifier was hardened for. It is 0 for any other. */
function hardenedLevels(purifier) {
  return Math.floor(255 * service.purifiers.find(({ name }) => name === purifier)?.hardened_epsilon + 1e-6) || 0;
}

export function setTarget(photo) {
  target = photo;
  clear();
  showControls();
}

function clear() {
  running.abort();
  $("#attack-error").textContent = "";
  fill($("#verdict"));
  showPanels($("#attack-panels"));
}

function showMethods() {
  setMethods(method, chosenThreat(), service.attacks.filter((attack) => !attack.universal));
  showControls();
}

function showControls() {
  const defaults = defaultsOf(method.value, chosenThreat());
  options.show(defaults);
  epsilon.disabled = !("epsilon" in defaults);
  $("#epsilon-shown").textContent = epsilon.disabled ? "no limit" : `${epsilon.value}/255`;
  $("#attack-button").disabled = !target;
  $("#attack-target").textContent = target
    ? `The attacker's aim: any answer but “${target.bare.label}”.`
    : "Choose a photo first.";
}

async function start() {
  clear();
  running = new AbortController();
  $("#attack-progress").hidden = false;
  try {
    await attack(running.signal);
  } finally {
    $("#attack-progress").hidden = true;
  }
}

async function attack(signal) {
  const { original, bare, defended } = target;
  const { purifier } = defended;
  const threat = threatNamed(chosenThreat());
  const spec = { name: method.value, threat: threat.name, ...options.values() };
  if (!epsilon.disabled) spec.epsilon = `${epsilon.value}/255`;

  const evaluation = { purifiers: [purifier], attacks: [spec], votes: 1 };
  const { attacked, answer } = await craft(original, evaluation, signal, progress());
  const request = { signal, patient: true };
  const fooled = await classify(attacked, "none", request);
  // Here what counts is what the attacker was told. `/classify` need not repeat it, since the admin is not guarded.
  const guarded = threat.name === "query";
  const rinsed = guarded ? answer : await classify(attacked, purifier, request);
  const purified = await purify(attacked, purifier, request);
  const { canvas, largest, gain } = await difference(original, attacked);
  signal.throwIfAborted();

  const outcome = verdict(threat, [bare, fooled], [defended, rinsed], hardenedLevels(purifier));
  const about = facts(
    ["The photo", bare.label],
    ["The attacker had", threat.title],
    ["The method", [spec.name, spec.epsilon].filter(Boolean).join(", ")],
    ["The defence", `${purifier}, before ${service.model}`],
  );
  fill($("#verdict"), el(`div.verdict.${outcome.tone}`, el("b", outcome.headline), el("p", outcome.text), about));
  const download = button("Download the attacked PNG", () => save(attacked, "attacked.png"));
  const size = el("p.note", `No pixel moved by more than ${largest}/255.`);
  showPanels(
    $("#attack-panels"),
    panel("The attack", `magnified ${gain} times`, canvas, size, download),
    panel("Without the defence", "the attacked photo", picture(attacked, "The attacked photo"), predictions(fooled, bare)),
    panel(
      "With the defence",
      `purified by ${purifier}`,
      picture(purified, "The attacked photo, purified"),
      predictions(rinsed, defended),
      guarded && el("p.note", "This is what the attacker was told, through the guard against repeated queries."),
    ),
  );
  $("#verdict").scrollIntoView();
}

/** One image is one shard, so there is no share done to show, only the time. */
function progress() {
  const started = Date.now();
  const status = $("#attack-progress span");
  status.textContent = "Sending the photo";
  return (job) => {
    const elapsed = duration((Date.now() - started) / 1000);
    status.textContent = `${reasonForWaiting(job) ?? "Attacking"} (${elapsed})`;
  };
}

$("#attack-options").append(options.element);
$("#threats").onchange = showMethods;
method.onchange = epsilon.oninput = showControls;
$("#attack-cancel").onclick = () => {
  running.abort();
  $("#attack-button").focus();
};
form.onsubmit = (event) => {
  event.preventDefault();
  reporting($("#attack-error"), () => whileBusy($("#attack-button"), "Attacking", start));
};
