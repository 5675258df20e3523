// The view at #evaluations: datasets, the form, and the list of evaluations, which is kept up to date while it shows.
import { refreshDatasets } from "./datasets.js";
import { $, reporting, sleep } from "./dom.js";
import "./form.js";
import { anyActive, refreshJobs } from "./jobs.js";
import "./upload.js";

const IDLE_POLL_S = 5;

export function showEvaluations(signal) {
  reporting($("#dataset-error"), () => refreshDatasets({ signal }));
  reporting($("#jobs-error"), async () => {
    for (;;) {
      await refreshJobs(signal);
      for (let second = 0; second < IDLE_POLL_S; second++) {
        await sleep(1, signal);
        if (anyActive()) break;
      }
    }
  });
}
