// Step 2 of "Try it". An attack is an ordinary evaluation of one image, deleted once its image is back.
import { attackSpec, blob, cancel, isActive, json, remove, service, sleep, submit, takesEpsilon, uploadDataset } from "./api.js";
import { pngIn, tarOf } from "./archives.js";
import { $, button, el, options, reporting, save, showProgress } from "./dom.js";
import { difference, look, panel, picture, predictions, showPanels } from "./panels.js";
import { verdict } from "./verdict.js";

const form = $("#attack");
const { method, epsilon, threat } = form.elements;
const stored = new Set(); // What running attacks have put on the service, as {dataset, job}.
let target = null;
let running = null;

export function setUpAttack() {
  method.replaceChildren(...options(service.attacks.filter((attack) => !attack.universal).map(({ name }) => name), "pgd"));
  showControls();
  if (service.admin) {
    JSON.parse(localStorage.getItem("leftovers") ?? "[]").forEach(discard);
    localStorage.removeItem("leftovers");
  }
}

export function setTarget(photo) {
  target = photo;
  reset();
}

function reset() {
  running?.abort();
  running = null;
  $("#attack-error").textContent = "";
  $("#verdict").replaceChildren();
  showPanels($("#attack-panels"));
  showControls();
}

function showControls() {
  epsilon.disabled = !takesEpsilon(method.value);
  $("#epsilon-shown").textContent = epsilon.disabled ? "no limit" : `${epsilon.value}/255`;
  $("#attack-button").textContent = running ? "Cancel" : "Attack";
  $("#attack-button").disabled = !target;
  $("#attack-progress").hidden = !running;
}

async function attack(signal) {
  const { bare, defended } = target;
  const { purifier } = defended.answer;
  const spec = attackSpec(method.value, threat.value, epsilon.value);
  const file = await craft(bare.image, { purifiers: [purifier], attacks: [spec], votes: 1 }, signal);
  const fooled = await look(file, "none", { signal });
  const rinsed = await look(file, purifier, { signal });
  const { canvas, largest, gain } = await difference(bare.image, file);
  signal.throwIfAborted();
  const outcome = verdict(spec.threat, [bare.answer, fooled.answer], [defended.answer, rinsed.answer]);
  $("#verdict").replaceChildren(el(`div.verdict.${outcome.tone}`, el("b", outcome.headline), el("p", outcome.text)));
  const download = button("Download the attacked PNG", () => save(file, "attacked.png"));
  const about = el("p.note", `${spec.name}, under the ${spec.threat} threat. No pixel moved by more than ${largest}/255.`);
  showPanels(
    $("#attack-panels"),
    panel("The attack", `magnified ${gain} times`, canvas, about, download),
    panel("Attacked", "the bare classifier says", picture(file, "The attacked photo"), predictions(fooled.answer, outcome.bareKept)),
    panel("Then purified", `by ${purifier}`, picture(rinsed.image, "The attacked photo, purified"), predictions(rinsed.answer, outcome.kept)),
  );
  $("#verdict").scrollIntoView();
}

async function craft(png, spec, signal) {
  const made = {};
  stored.add(made);
  try {
    made.dataset = (await uploadDataset(tarOf("photo.png", png))).id;
    let job = await submit({ dataset: made.dataset, ...spec });
    made.job = job.id;
    while (isActive(job)) {
      signal.throwIfAborted();
      // One image is one shard, so there is no finer progress to show.
      showProgress($("#attack-progress"), { ...job, progress: 0 });
      if (job.status === "running") $("#attack-progress span").textContent = "Attacking";
      await sleep(0.3);
      job = await json(`admin/evaluations/${job.id}`, { signal });
    }
    if (job.status !== "finished") throw new Error(job.error ?? "The attack was cancelled.");
    return await pngIn(await blob(`admin/evaluations/${job.id}/images`, { signal }));
  } finally {
    await discard(made);
    stored.delete(made);
  }
}

/** Whatever cannot be removed now stays in the lists under Evaluations, where the admin can delete it. */
async function discard({ dataset, job }) {
  const ignore = () => {};
  if (job) await cancel(job).then(() => remove("evaluations", job)).catch(ignore);
  if (dataset) await remove("datasets", dataset).catch(ignore);
}

form.oninput = showControls;
form.onsubmit = async (event) => {
  event.preventDefault();
  const cancelling = running;
  reset();
  if (cancelling) return;
  const { signal } = (running = new AbortController());
  showProgress($("#attack-progress"), { status: "queued" });
  showControls();
  await reporting($("#attack-error"), () => attack(signal));
  if (!signal.aborted) running = null;
  showControls();
};

// A closing page can send requests, but not one after another. The next visit finishes the cleaning.
addEventListener("pagehide", () => {
  for (const { job } of stored) if (job) cancel(job, { keepalive: true });
  if (stored.size) localStorage.setItem("leftovers", JSON.stringify([...stored]));
});
