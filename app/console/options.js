// The controls that choose an attack, built from `/info`. Both the photo's attack and an evaluation use them.
import { el, fill, setOptions } from "./dom.js";
import { service } from "./service.js";

export const USUAL_THREAT = "classifier";
const USUAL_METHOD = "pgd";

export const threatNamed = (name) => service.threats.find((threat) => threat.name === name);

/** What the attacker has. `null` stands for the clean images, and "all" for the worst case over every threat. */
export function threatTitle(name) {
  if (!name) return "No attacker";
  return name === "all" ? "Any of these" : (threatNamed(name)?.title ?? name);
}

/** Fills a select with the attacks that can run under a threat. */
export function setMethods(select, threat, attacks = service.attacks) {
  const valid = attacks.filter((attack) => threat in attack.threats);
  const text = ({ name, summary }) => (summary ? `${name}: ${summary}` : name);
  setOptions(select, valid.map((attack) => [attack.name, text(attack)]), USUAL_METHOD);
}

/** The options that an attack takes under a threat, with their defaults. */
export function defaultsOf(method, threat) {
  const attack = service.attacks.find(({ name }) => name === method);
  return { ...attack?.options, ...attack?.threats[threat] };
}

/** A fold with a field for each option. What the user has set is kept when the attack changes. */
export class OptionFields {
  #summary = el("summary");
  #fields = el("div.fields");
  #edited = new Map();
  #shown = "";
  element = el("details.options", this.#summary, this.#fields);

  /** `elsewhere` names the options that have a control of their own, or none. */
  constructor(elsewhere) {
    this.elsewhere = elsewhere;
    this.#fields.oninput = ({ target }) => this.#edited.set(target.name, valueOf(target));
    this.#fields.addEventListener("invalid", () => (this.element.open = true), { capture: true });
  }

  show(defaults) {
    const options = Object.entries(defaults).filter(([name]) => !this.elsewhere.includes(name));
    if (JSON.stringify(options) === this.#shown) return;
    this.#shown = JSON.stringify(options);
    this.element.hidden = options.length === 0;
    this.#summary.textContent = `Options: ${options.map(([name]) => name.replaceAll("_", " ")).join(", ")}`;
    const isSwitch = ([, usual]) => typeof usual === "boolean";
    options.sort((first, second) => isSwitch(first) - isSwitch(second));
    fill(this.#fields, options.map(([name, usual]) => field(name, usual, this.#edited.get(name))));
  }

  /** An empty field is left out, so that the service applies its default. */
  values() {
    const inputs = [...this.#fields.querySelectorAll("[name]")];
    const pairs = inputs.map((input) => [input.name, valueOf(input)]);
    return Object.fromEntries(pairs.filter(([, value]) => value !== ""));
  }
}

function valueOf(input) {
  if (input.type === "checkbox") return input.checked;
  return input.type === "number" && input.value ? input.valueAsNumber : input.value.trim();
}

function field(name, usual, edited) {
  const schema = service.attack_options[name] ?? {};
  const title = name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  const hint = schema.description && el("small", schema.description);
  if (schema.type === "boolean") {
    const box = el("input", { name, type: "checkbox", checked: edited ?? usual });
    return el("label.inline.wide", box, el("span", title, hint));
  }
  return el(hint ? "label.wide" : "label", title, input(name, schema, usual, edited), hint);
}

function input(name, schema, usual, edited) {
  if (schema.enum) {
    const select = el("select", { name });
    setOptions(select, schema.enum.map((value) => [value, value]), edited ?? usual);
    return select;
  }
  if (schema.type === "string") return el("input", { name, type: "text", value: edited ?? usual ?? "" });
  const properties = { name, value: edited ?? "", placeholder: usual ?? "automatic" };
  if (!["integer", "number"].includes(schema.type)) return el("input", { type: "text", ...properties }); // It may be a fraction.
  const step = schema.type === "integer" ? 1 : "any";
  return el("input", { type: "number", step, min: schema.minimum ?? "", max: schema.maximum ?? "", ...properties });
}
