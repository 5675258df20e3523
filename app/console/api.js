// Calls to the service. Every failure becomes an Error whose message is fit to show.

const ROOT = new URL("..", import.meta.url); // So that the console also works under a proxy's path prefix.
const PASSING = ["not_ready", "overloaded"];
const MAX_TRIES = 90;
const PLAINLY = {
  unauthorized: "This service needs a valid API key or the admin token. Sign in first.",
  admin_required: "That needs the admin token. Sign in with it first.",
};

/** What `/info` last said. */
export const service = { purifiers: [], attacks: [], samples: [] };

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
export const isActive = (job) => ["queued", "running"].includes(job.status);

/** With `onWait`, it waits for a service that is starting or busy. */
export async function call(path, { query = {}, token = sessionStorage.getItem("token"), onWait, ...request } = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  const headers = { ...request.headers, ...(token && { Authorization: `Bearer ${bytes}` }) };
  for (let tries = 1; ; tries++) {
    const response = await fetch(url, { ...request, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The service cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    const { code, detail } = await response.json().catch(() => ({}));
    const message = PLAINLY[code] ?? detail ?? `The service, or a proxy in front of it, answered ${response.status}.`;
    if (!onWait || !PASSING.includes(code) || tries === MAX_TRIES) throw Object.assign(new Error(message), { code });
    onWait(code === "not_ready" ? "The service is starting. Its first start takes a minute or two." : "The service is busy.");
    await sleep(Number(response.headers.get("Retry-After")) || 2);
  }
}

export const json = async (path, request) => (await call(path, request)).json();
export const blob = async (path, request) => (await call(path, request)).blob();

export function checkSize(file, limitMb) {
  if (file.size > limitMb * 2 ** 20) throw new Error(`The file is over this service's limit of ${limitMb} MB.`);
}

export function uploadDataset(archive) {
  const body = new FormData();
  body.append("file", archive, "dataset");
  return json("admin/datasets", { method: "POST", body });
}

export const submit = (spec) =>
  json("admin/evaluations", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(spec) });
export const cancel = (job, request) => json(`admin/evaluations/${job}/cancel`, { method: "POST", ...request });
export const remove = (collection, id) => call(`admin/${collection}/${id}`, { method: "DELETE" });

/** Attacks that have no budget, such as DeepFool, refuse an epsilon. */
export const takesEpsilon = (name) => "epsilon" in (service.attacks.find((attack) => attack.name === name)?.options ?? {});
export const attackSpec = (name, threat, levels) => ({ name, threat, ...(takesEpsilon(name) && { epsilon: `${levels}/255` }) });
