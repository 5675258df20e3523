// The sign-in dialog.
import { $, reporting } from "./dom.js";
import { send } from "./http.js";
import { onToken, setToken, token } from "./token.js";

const dialog = $("#sign-in");
const form = $("form", dialog);
const error = $(".error", dialog);

function open(again) {
  form.reset();
  error.textContent = "";
  $("#sign-in-again").hidden = !again;
  dialog.showModal();
}

export const signIn = () => open(false);

/** For a token that the service has just refused. Once this resolves, there is another token or none. */
export async function replaceToken(refused) {
  if (token() !== refused) return;
  if (!dialog.open) open(true);
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (token() === refused && dialog.returnValue !== "accepted") setToken(null);
}

async function check(candidate) {
  const unknown = new Error("The service does not know that token.");
  try {
    if (!(await send("info", { token: candidate })).signed_in) throw unknown;
  } catch (failure) {
    throw failure.code === "unauthorized" ? unknown : failure;
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  const candidate = form.elements.token.value.trim();
  reporting(error, async () => {
    await check(candidate);
    dialog.close("accepted");
    setToken(candidate);
  });
};
$("[type=button]", form).onclick = () => dialog.close("");
dialog.oncancel = () => (dialog.returnValue = "");
dialog.onclose = () => form.reset();
onToken(() => dialog.close("")); // Another tab has signed in or out.
