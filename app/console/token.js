// The token. It lives in each tab's session storage, and the console's open tabs pass it to one another,
// so that a link opens signed in. It is gone once the last of them closes.
import { ROOT } from "./http.js";

const KEY = `pixrinse token ${ROOT.pathname}`; // Two services under one host each keep their own.
const otherTabs = new BroadcastChannel(KEY);
const listeners = [];

export const token = () => sessionStorage.getItem(KEY);
export const onToken = (listener) => listeners.push(listener);

/** Sets it in every tab, or with `null` forgets it. */
export function setToken(value) {
  otherTabs.postMessage({ kind: "changed", value });
  keep(value);
}

/** Every tab loads its page again, which leaves nothing in it that the token had fetched. */
export function signOut() {
  otherTabs.postMessage({ kind: "signed out" });
  leave();
}

function leave() {
  sessionStorage.removeItem(KEY);
  location.reload();
}

function keep(value) {
  if (value === token()) return;
  if (value) sessionStorage.setItem(KEY, value);
  else sessionStorage.removeItem(KEY);
  for (const listener of listeners) listener();
}

otherTabs.onmessage = ({ data: { kind, value } }) => {
  if (kind === "wanted" && token()) otherTabs.postMessage({ kind: "offered", value: token() });
  if (kind === "changed" || (kind === "offered" && !token())) keep(value);
  if (kind === "signed out") leave();
};
if (!token()) otherTabs.postMessage({ kind: "wanted" });
