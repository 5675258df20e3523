// What `/info` last said. Every form is built from it.
import { poll } from "./api.js";
import { replaceToken } from "./signin.js";
import { token } from "./token.js";

/** All that is known of a service that has keys, until the user gives one. */
const LOCKED = {
  locked: true,
  signed_in: false,
  admin: false,
  purifiers: [],
  evaluation_purifiers: [],
  threats: [],
  attacks: [],
  samples: [],
};
const listeners = [];

export let service = { ...LOCKED, locked: false };

/** Calls back whenever the answer has changed. A listener must keep what the user has filled in. */
export const onService = (listener) => listeners.push(listener);
export const serves = (purifier) => service.purifiers.some(({ name }) => name === purifier);

export async function refreshService() {
  const sent = token();
  const info = await poll("info").catch((error) => {
    if (error.code === "unauthorized") return LOCKED;
    throw error;
  });
  // A service without keys answers an unknown token as it would a guest.
  if (sent && !info.signed_in) await replaceToken(sent);
  if (token() !== sent || (sent && !info.signed_in)) return refreshService();
  if (JSON.stringify(info) === JSON.stringify(service)) return;
  service = info;
  for (const listener of listeners) listener();
}
