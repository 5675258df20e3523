// Shows the view that the address names, and who is signed in.
import "./attack.js";
import { showComparison } from "./compare.js";
import { $, reporting } from "./dom.js";
import { showEvaluations } from "./evaluations.js";
import { showPhoto } from "./photo.js";
import { showReport } from "./report.js";
import { onService, refreshService, service } from "./service.js";
import { signIn } from "./signin.js";
import { onToken, signOut, token } from "./token.js";

/** `show` takes a signal, which aborts when the view is left, and the parts of the address that the pattern captures. */
const VIEWS = [
  { address: /^(?:#try(?:\/([\w.-]+))?)?$/, id: "try", tab: "#try", title: "Try it", show: showPhoto },
  { address: /^#evaluations$/, id: "evaluations", tab: "#evaluations", title: "Evaluations", admin: true, show: showEvaluations },
  { address: /^#evaluations\/([\w-]+)$/, id: "report", tab: "#evaluations", title: "Report", admin: true, show: showReport },
  { address: /^#compare\/(?:([\w-]+)\/)?([\w-]+)$/, id: "compare", tab: "#evaluations", title: "Comparison", admin: true, show: showComparison },
  { address: /^/, id: "missing", title: "No such page", show: () => {} },
];
let shown = null;
let leaving = new AbortController();

function showView() {
  const view = VIEWS.find(({ address }) => address.test(location.hash));
  const locked = service.locked || (view.admin && !service.admin);
  const id = locked ? "locked" : view.id;
  for (const element of document.querySelectorAll(".view")) element.hidden = element.id !== `${id}-view`;
  for (const link of $("nav").children) link.ariaCurrent = link.hash === view.tab ? "page" : null;
  $("#locked-reason").textContent = view.admin
    ? "Datasets and evaluations need the admin token."
    : "This service needs an API key or the admin token.";
  document.title = `${view.title} · pixrinse`;
  if (shown && shown !== view) scrollTo({ top: 0, behavior: "instant" });
  shown = view;

  leaving.abort();
  leaving = new AbortController();
  const parts = location.hash.match(view.address).slice(1);
  if (!locked) view.show(leaving.signal, ...parts);
}

const refresh = () => reporting($("#service-error"), refreshService);

onService(() => {
  document.body.classList.toggle("admin", service.admin);
  $("#account").textContent = service.signed_in ? "Sign out" : "Sign in";
  $("#model").textContent = service.model ? `Serving ${service.model_name} version ${service.model_version}, whose classifier is ${service.model}.` : "";
  showView();
});
onToken(refresh);
$("#account").onclick = () => (token() ? signOut() : signIn());
addEventListener("click", (event) => event.target.matches(".sign-in") && signIn());
addEventListener("hashchange", () => {
  if (shown) showView();
  refresh(); // Workers come and go, and tokens change.
});
addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
