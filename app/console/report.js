// A report needs the token, so it cannot be a plain link. It is shown in a frame that can run nothing.
import { call } from "./api.js";
import { $, reporting } from "./dom.js";

reporting($(".error"), async () => {
  const response = await call(`admin/evaluations/${encodeURIComponent(location.hash.slice(1))}/report`);
  $("iframe").srcdoc = await response.text();
});
