// Signing in, and moving between the views.
import { json, service } from "./api.js";
import { setUpAttack } from "./attack.js";
import { showDatasets } from "./datasets.js";
import { $, reporting } from "./dom.js";
import { setUpEvaluation } from "./evaluation.js";
import { showJobs } from "./jobs.js";
import { setUpPhoto } from "./photo.js";

const dialog = $("dialog");

function showView() {
  const view = location.hash === "#evaluations" ? "evaluations" : "try";
  for (const name of ["try", "evaluations"]) {
    $(`#${name}-view`).hidden = name !== view;
    $(`nav [href="#${name}"]`).ariaCurrent = name === view ? "page" : null;
  }
  if (view === "evaluations" && service.admin) {
    showDatasets();
    showJobs();
  }
}

async function connect() {
  await reporting($("#service-error"), async () => {
    Object.assign(service, await json("info"));
    $("#model").textContent = `The classifier is ${service.model}.`;
    setUpAttack();
    setUpPhoto();
    setUpEvaluation();
  });
  document.body.classList.toggle("admin", Boolean(service.admin));
  $("#account").textContent = sessionStorage.getItem("token") ? "Sign out" : "Sign in";
  showView();
}

function askForToken() {
  $("form", dialog).reset();
  $(".error", dialog).textContent = "";
  dialog.showModal();
}

$("form", dialog).onsubmit = (event) => {
  event.preventDefault();
  reporting($(".error", dialog), async () => {
    const token = event.target.elements.token.value.trim();
    const refused = new Error("The service does not know that token.");
    const info = await json("info", { token }).catch((error) => Promise.reject(error.code === "unauthorized" ? refused : error));
    if (!info.signed_in) throw refused;
    sessionStorage.setItem("token", token);
    dialog.close();
    await connect();
    $("#account").focus({ preventScroll: true });
  });
};
$("[type=button]", dialog).onclick = () => dialog.close();
$("#account").onclick = () => {
  if (!sessionStorage.getItem("token")) return askForToken();
  sessionStorage.removeItem("token");
  location.reload();
};
addEventListener("click", (event) => event.target.matches(".sign-in") && askForToken());
addEventListener("hashchange", showView);
connect();
