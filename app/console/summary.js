// A finished evaluation in brief: its recommendation, then the worst-case accuracy against each attacker.
import { el, table } from "./dom.js";
import { count, percent } from "./format.js";
import { threatTitle } from "./options.js";
import { service } from "./service.js";

const TONES = { holds: "good", partial: "warn", fails: "bad", worse: "bad" };

export function summary(job, unfolded) {
  const [advice, ...reasons] = job.recommendation;
  return [
    advice && el("p.advice", advice),
    el(
      "details.figures",
      { open: unfolded },
      el("summary", "Figures", job.warnings.length > 0 && ` and ${count(job.warnings.length, "warning")}`),
      accuracies(job),
      reasons.length > 0 && el("ul.reasons", reasons.map((reason) => el("li", reason))),
      certificates(job),
      job.warnings.map((warning) => el("p.flag", warning)),
    ),
  ];
}

/** A threat that was not run keeps its row, so that nobody takes its absence for safety. */
function accuracies({ spec, results, worst_case, findings }) {
  const clean = results.filter((row) => row.attack === "clean");
  const threats = new Set([...service.threats.map(({ name }) => name), ...spec.attacks.map(({ threat }) => threat)]);
  const cell = (threat, purifier) => {
    const matches = (entry) => entry.threat === threat && entry.purifier === purifier;
    const share = (threat ? worst_case : clean).find(matches);
    if (!share) return el("small", "not run");
    const finding = findings.find(matches);
    const badge = finding && el(`span.badge.${TONES[finding.outcome] ?? "neutral"}`, { title: finding.text }, finding.outcome);
    return el("div", el("b", percent(share.accuracy)), " ", badge, el("small", share.ci95.map(percent).join(" to ")));
  };
  const row = (threat) => [threatTitle(threat), ...spec.purifiers.map((purifier) => cell(threat, purifier))];
  const attacks = new Set(results.filter(({ threat }) => threat).map(({ threat, title }) => `${threat} ${title}`));
  const method = `Worst-case accuracy on ${count(clean[0].images, "image")}, with 95% intervals.`;
  return [
    table(["The attacker has", ...spec.purifiers], [null, ...threats].map(row)),
    el("p.note", `${method} Attacks: ${[...attacks].join("; ") || "none"}.`),
  ];
}

function certificates({ certified }) {
  if (!certified) return null;
  const radii = certified.curve.map((point) => `${percent(point.accuracy)} at L2 ${point.radius_l2}`);
  return el("p", `Certified accuracy of ${certified.purifier} (${certified.samples} samples, alpha ${certified.alpha}): ${radii.join(", ")}.`);
}
