// One request to the service. Every failure becomes an Error whose message is fit to show.

/** Found from this file's own address, so that the console also works under a proxy's path prefix. */
export const ROOT = new URL("..", import.meta.url);

const PLAINLY = {
  unauthorized: "This service needs an API key or the admin token. Sign in first.",
  admin_required: "That needs the admin token. Sign in with it first.",
};

/**
 * Gives the answer's body, read `as` "json", "blob" or "text".
 * An error has the service's `code` and `status`, or the code "unreachable" if no whole answer came.
 */
export async function send(path, { as = "json", query = {}, token, timeoutSeconds, signal, ...request } = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  const headers = { ...request.headers };
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const signals = [signal, timeoutSeconds && AbortSignal.timeout(1000 * timeoutSeconds)].filter(Boolean);
  let response;
  try {
    response = await fetch(url, { ...request, headers, signal: AbortSignal.any(signals) });
    if (response.ok) return await response[as]();
  } catch {
    signal?.throwIfAborted();
    throw Object.assign(new Error("The service cannot be reached. Is it still running?"), { code: "unreachable" });
  }
  throw await refusal(response);
}

async function refusal(response) {
  const { status, headers } = response;
  const { code, detail } = await response.json().catch(() => ({}));
  const message = PLAINLY[code] ?? detail ?? `The service, or a proxy in front of it, answered ${status}.`;
  return Object.assign(new Error(message), { code, status, retryAfter: Number(headers.get("Retry-After")) });
}
