// The list of evaluations. A card is rebuilt only when its status changes, so that polling does not steal the focus.
import { cancel, isActive, poll, remove, resume } from "./api.js";
import { $, actionButton, el } from "./dom.js";
import { count, duration, when } from "./format.js";
import { summary } from "./summary.js";

const TONES = { finished: "good", failed: "bad" };
const list = $("#jobs");
let cards = new Map();
let latestTurn = 0;

export const nameOf = (job) => job.spec.name ?? `Dataset ${job.spec.dataset}`;

export const anyActive = () => Boolean($(".progress", list));

export async function refreshJobs(signal) {
  const turn = ++latestTurn;
  const jobs = (await poll("admin/evaluations", signal)).reverse();
  if (turn === latestTurn) render(jobs);
}

function render(jobs) {
  const focused = document.activeElement.closest("#jobs article");
  const key = (job) => `${job.id} ${isActive(job) || job.status}`;
  cards = new Map(jobs.map((job, index) => [key(job), cards.get(key(job)) ?? card(job, index === 0)]));
  const wanted = [...cards.values()];
  for (const old of [...list.children]) if (!wanted.includes(old)) old.remove();
  wanted.forEach((element, index) => {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index]);
    showStatus(element, jobs[index]);
  });
  if (focused && !focused.isConnected) {
    const successor = document.getElementById(focused.id) ?? $("#jobs-title");
    successor.focus({ preventScroll: true });
  }
  $("#no-jobs").hidden = jobs.length > 0;
}

function card(job, newest) {
  const { id, status } = job;
  const error = el("p.error", { role: "alert" }, job.error);
  const action = (text, work, className = "quiet") => actionButton(text, error, () => work().then(() => refreshJobs()), { className });
  const discard = async () => confirm(`Delete the evaluation “${nameOf(job)}”, with its report and images?`) && remove("evaluations", id);
  const links = [
    el("a.button.primary", { href: `#evaluations/${id}` }, "Open the report"),
    el("a.button", { href: `#compare/${id}` }, "Compare"),
  ];
  return el(
    "article.card",
    { id: `job-${id}`, tabIndex: -1 },
    heading(job),
    status === "finished" && summary(job, newest),
    error,
    el(
      "div.row",
      status === "finished" && links,
      ["failed", "cancelled"].includes(status) && action("Resume", () => resume(id), ""),
      isActive(job) ? action("Cancel", () => cancel(id)) : action("Delete", discard),
    ),
  );
}

/** What a job is, with places for its status and progress, which `showStatus` fills. */
export function heading(job) {
  const { spec } = job;
  const attacks = spec.attacks.length ? count(spec.attacks.length, "attack") : "no attack";
  const about = [when(job.created), spec.purifiers.join(", "), attacks, spec.certify && "certification"];
  return [
    el("div.card-head", el("h3", nameOf(job), " ", el(`span.status.badge.${TONES[job.status] ?? "neutral"}`)), el("code", job.id)),
    el("p.note", about.filter(Boolean).join(" · ")),
    isActive(job) && el("div.progress", el("progress", { ariaLabel: "Progress" }), el("span")),
  ];
}

export function showStatus(element, job) {
  $(".status", element).textContent = job.status;
  if (!isActive(job)) return;
  if (job.progress) $("progress", element).value = job.progress;
  const left = job.eta_seconds ? `, about ${duration(job.eta_seconds)} left` : "";
  $(".progress span", element).textContent = reasonForWaiting(job) ?? `${Math.floor(100 * job.progress)}%${left}`;
}

/** Why an active job makes no progress, if it makes none. Its warnings say so, such as that the disk is full. */
export function reasonForWaiting(job) {
  if (job.warnings.length) return job.warnings.join(" ");
  return job.status === "queued" ? "Waiting for a job worker to load the models" : null;
}
