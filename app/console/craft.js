// Attacks one image. That is an ordinary evaluation, which is deleted once its image is back.
import { call, cancel, isActive, jobPath, poll, remove, submit, uploadDataset } from "./api.js";
import { pngIn, tarOf } from "./archives.js";
import { sleep } from "./dom.js";

/** If this page cannot delete the photo, the service does, this long after the upload. */
const EXPIRY_MINUTES = 15;
const NAME = "A photo attacked in the console";
const POLL_S = 0.4;
const runningJobs = new Set();

/** Gives the attacked PNG, and the defended answer on it, which has no scores. `onJob` is called with the job at each poll. */
export async function craft(png, spec, signal, onJob) {
  let dataset, job;
  try {
    dataset = await uploadDataset(tarOf("photo.png", png), { name: NAME, expires_in: 60 * EXPIRY_MINUTES });
    signal.throwIfAborted();
    job = await submit({ dataset: dataset.id, ...spec });
    runningJobs.add(job.id);
    while (isActive(job)) {
      signal.throwIfAborted();
      onJob(job);
      await sleep(POLL_S, signal);
      job = await poll(jobPath(job.id), signal);
    }
    if (job.status !== "finished") throw new Error(job.error ?? "The attack was cancelled.");
    const images = await call(`${jobPath(job.id)}/images`, { as: "blob", signal });
    const report = await call(`${jobPath(job.id)}/report`, { query: { format: "json" }, signal });
    const row = report.results.findIndex(({ threat, purifier }) => threat && purifier === spec.purifiers[0]);
    const [class_id] = report.predictions[row];
    return { attacked: await pngIn(images), answer: { class_id, label: report.class_names[class_id] } };
  } catch (error) {
    if (error.code !== "not_found") throw error;
    throw new Error(`The attack is gone from the service, which deletes the photo after ${EXPIRY_MINUTES} minutes.`);
  } finally {
    await discard(dataset, job);
    runningJobs.delete(job?.id);
  }
}

async function discard(dataset, job) {
  try {
    if (job) await cancel(job.id);
    if (job) await remove("evaluations", job.id);
    if (dataset) await remove("datasets", dataset.id);
  } catch {
    // What is left expires.
  }
}

// Nobody will see the result, so the job worker can stop.
addEventListener("pagehide", () => {
  for (const id of runningJobs) cancel(id, { keepalive: true }).catch(() => {});
});
