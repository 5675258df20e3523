// The list of evaluations. A card is rebuilt only when its status changes, so that polling does not steal the focus.
import { blob, cancel, isActive, json, remove } from "./api.js";
import { $, button, count, el, percent, reporting, save, showProgress } from "./dom.js";

const TONES = { finished: "good", failed: "bad" };
const THREATS = { transfer: "Another classifier", classifier: "This classifier", adaptive: "The whole defence" };
let cards = new Map();
let timer;
let latest = 0;

export async function showJobs() {
  const turn = ++latest;
  const jobs = await json("admin/evaluations").catch((error) => error);
  if (turn !== latest) return;
  const failed = jobs instanceof Error;
  $("#jobs-error").textContent = failed ? jobs.message : "";
  if (!failed) render(jobs.reverse());
  clearTimeout(timer);
  timer = setTimeout(() => $("#jobs").checkVisibility() && showJobs(), !failed && jobs.some(isActive) ? 1000 : 5000);
}

function render(jobs) {
  const list = $("#jobs");
  const focused = document.activeElement.closest("#jobs article");
  const key = (job) => `${job.id} ${isActive(job) || job.status}`;
  cards = new Map(jobs.map((job) => [key(job), cards.get(key(job)) ?? card(job)]));
  const wanted = [...cards.values()];
  for (const old of [...list.children]) if (!wanted.includes(old)) old.remove();
  wanted.forEach((element, index) => {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index]);
    $(".badge", element).textContent = jobs[index].status;
    if (isActive(jobs[index])) showProgress($(".progress", element), jobs[index]);
  });
  if (focused && !focused.isConnected) (document.getElementById(focused.id) ?? $("#jobs-title")).focus();
  $("#no-jobs").hidden = jobs.length > 0;
}

function card(job) {
  const { id, spec, status } = job;
  const error = el("p.error", { role: "alert" }, job.error);
  const action = (text, work) => button(text, () => reporting(error, () => work().then(showJobs)));
  const download = (text, tail, name, query) => action(text, async () => save(await blob(`admin/evaluations/${id}/${tail}`, { query }), name));
  const discard = async () => confirm("Delete this evaluation, with its report and images?") && remove("evaluations", id);
  const about = [count(spec.attacks.length, "attack"), spec.certify && "certification", spec.purifiers.join(", "), `dataset ${spec.dataset}`];
  const when = new Date(job.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return el(
    "article.card",
    { id: `job-${id}`, tabIndex: -1 },
    el("div.card-head", el("h3", when, " ", el(`span.badge.${TONES[status] ?? "neutral"}`)), el("code", id)),
    el("p.note", about.filter(Boolean).join(" · ")),
    isActive(job) && el("div.progress", el("progress", { ariaLabel: "Progress" }), el("span")),
    status === "finished" && summary(job),
    job.warnings.map((warning) => el("p.flag", warning)),
    error,
    el(
      "div.row",
      status === "finished" && [
        el("a.button.primary", { href: `static/report.html#${id}` }, "Open the report"),
        ...["html", "csv", "json"].map((format) => download(format.toUpperCase(), "report", `report-${id}.${format}`, { format })),
        download("Attacked images", "images", `attacked-${id}.zip`),
      ],
      isActive(job) ? action("Cancel", () => cancel(id)) : action("Delete", discard),
    ),
  );
}

/** A threat that was not run keeps its row, so that nobody takes its absence for safety. */
function summary({ spec, results, worst_case, certified }) {
  const clean = results.filter((row) => row.attack === "clean");
  const figure = ({ accuracy, ci95 }) => [el("b", percent(accuracy)), el("small", ci95.map(percent).join(" to "))];
  const line = (title, shares) => {
    const cells = spec.purifiers.map((name) => shares.find((share) => share.purifier === name));
    return el("tr", el("th", { scope: "row" }, title), cells.map((share) => el("td", share ? figure(share) : el("small", "not run"))));
  };
  const table = el(
    "table",
    el("thead", el("tr", ["The attacker has", ...spec.purifiers].map((name) => el("th", { scope: "col" }, name)))),
    el("tbody", line("No attacker", clean), Object.entries(THREATS).map(([threat, title]) => line(title, worst_case.filter((c) => c.threat === threat)))),
  );
  const titles = new Set(results.filter((row) => row.threat).map((row) => `${row.threat} ${row.title}`));
  const radii = certified?.curve.map((point) => `${percent(point.accuracy)} at L2 ${point.radius_l2}`);
  return [
    el("div.scrolls", { tabIndex: 0, role: "group", ariaLabel: "Accuracy" }, table),
    el("p.note", `Worst-case accuracy on ${count(clean[0].images, "image")}, with 95% intervals. Attacks: ${[...titles].join("; ") || "none"}.`),
    certified && el("p", `Certified accuracy of ${certified.purifier} (${certified.samples} samples, alpha ${certified.alpha}): ${radii.join(", ")}.`),
  ];
}
