// Calls to the service that survive a changed token, a busy service and, if they are safe to repeat, a lost connection.
import { $, sleep } from "./dom.js";
import { send } from "./http.js";
import { replaceToken } from "./signin.js";
import { token } from "./token.js";

const REFUSED_TOKEN = ["unauthorized", "admin_required"];
const WAITING = {
  not_ready: "The service is starting. Its first start takes about a minute.",
  overloaded: "The service is busy. Trying again.",
};
const POLL_TIMEOUT_S = 20;
const waits = new Map(); // Why each waiting call waits.

/**
 * Takes the options of `send`. A `patient` call is repeated until the service answers, or its `signal` aborts.
 * Calls that only read are patient by default. One that makes something must not be: it could make it twice.
 * With `waitsForWorker`, it is repeated only while the service says that it is starting or busy.
 */
export async function call(path, { method = "GET", patient = method === "GET", waitsForWorker = false, ...request } = {}) {
  const thisCall = Symbol();
  try {
    for (;;) {
      const sent = token();
      try {
        return await send(path, { ...request, method, token: sent });
      } catch (error) {
        if (sent && REFUSED_TOKEN.includes(error.code)) {
          showWait(thisCall, null);
          await replaceToken(sent);
          continue;
        }
        const reason = reasonToWait(error, patient, waitsForWorker);
        if (!reason) throw error;
        showWait(thisCall, reason);
        await sleep(error.retryAfter || 1, request.signal);
      }
    }
  } finally {
    showWait(thisCall, null);
  }
}

function reasonToWait(error, patient, waitsForWorker) {
  if (patient && error.code === "unreachable") return "The connection to the service is lost. Reconnecting.";
  if (patient && (error.status >= 500 || error.status === 429)) return `Reconnecting. ${error.message}`;
  return waitsForWorker ? WAITING[error.code] : null;
}

function showWait(key, reason) {
  if (reason) waits.set(key, reason);
  else waits.delete(key);
  const text = [...waits.values()].at(-1) ?? "";
  if ($("#connection").textContent !== text) $("#connection").textContent = text;
}

/** For a small answer that is asked for again and again, where a request that hangs is better made anew. */
export const poll = (path, signal) => call(path, { signal, timeoutSeconds: POLL_TIMEOUT_S });

export const isActive = (job) => ["queued", "running"].includes(job.status);
export const jobPath = (id) => `admin/evaluations/${encodeURIComponent(id)}`;

export function checkSize(file, limitMb) {
  if (file.size > limitMb * 2 ** 20) throw new Error(`The file is over this service's limit of ${limitMb} MB.`);
}

export function uploadDataset(archive, query) {
  const body = new FormData();
  body.append("file", archive, archive.name ?? "dataset");
  return call("admin/datasets", { method: "POST", body, query });
}

function postJson(path, value, signal) {
  return call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(value), signal });
}

export const submit = (spec) => postJson("admin/evaluations", spec);
export const estimate = (spec, signal) => postJson("admin/evaluations/estimate", spec, signal);
export const cancel = (id, request) => call(`${jobPath(id)}/cancel`, { method: "POST", ...request });
export const resume = (id) => call(`${jobPath(id)}/resume`, { method: "POST" });
export const remove = (collection, id) => call(`admin/${collection}/${id}`, { method: "DELETE", as: "text" });
