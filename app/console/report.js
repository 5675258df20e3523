// The view at #evaluations/ID: an evaluation's report, or its progress until it has one.
import { call, isActive, jobPath, poll } from "./api.js";
import { $, actionButton, el, fill, reporting, save, sleep } from "./dom.js";
import { heading, nameOf, showStatus } from "./jobs.js";

const FORMATS = [
  { title: "HTML", format: "html", suffix: "html" },
  { title: "CSV", format: "csv", suffix: "csv" },
  { title: "JSON", format: "json", suffix: "json" },
  { title: "Markdown", format: "markdown", suffix: "md" },
  { title: "JUnit", format: "junit", suffix: "xml" },
];

export function showReport(signal, id) {
  fill($("#report"));
  fill($("#report-actions"));
  reporting($("#report-error"), async () => {
    let job = await poll(jobPath(id), signal);
    document.title = `${nameOf(job)} · pixrinse`;
    while (job.status !== "finished") {
      const card = el("article.card", heading(job), el("p.error", job.error));
      showStatus(card, job);
      fill($("#report"), card);
      if (!isActive(job)) return;
      await sleep(1, signal);
      job = await poll(jobPath(id), signal);
    }
    const html = await call(`${jobPath(id)}/report`, { as: "text", signal });
    fill($("#report-actions"), actions(id));
    fill($("#report"), frameOf(html));
  });
}

function actions(id) {
  const download = (title, name, tail, query) =>
    actionButton(title, $("#report-error"), async () => save(await call(`${jobPath(id)}/${tail}`, { as: "blob", query }), name));
  const files = [
    ...FORMATS.map(({ title, format, suffix }) => download(title, `report-${id}.${suffix}`, "report", { format })),
    download("Attacked images", `attacked-${id}.zip`, "images"),
  ];
  return [el("a.button", { href: `#compare/${id}` }, "Compare"), el("details.menu", el("summary.button", "Download"), el("div", files))];
}

/** The report runs nothing: it is in a sandbox. Both frames are new, since loading into an old one would add a step to Back. */
function frameOf(html) {
  const outer = el("iframe", { src: "static/report.html", title: "The report" });
  outer.onload = () => {
    const inner = outer.contentDocument.createElement("iframe");
    Object.assign(inner, { title: outer.title, sandbox: "", srcdoc: html });
    outer.contentDocument.body.replaceChildren(inner);
  };
  return outer;
}
