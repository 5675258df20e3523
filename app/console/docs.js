// "Try it out" calls the service by this page's own address, so it works under any proxy's path prefix.
const root = new URL(".", location).href.replace(/\/$/, "");

fetch("openapi.json")
  .then((response) => response.json())
  .then((spec) => {
    SwaggerUIBundle({ spec: { ...spec, servers: [{ url: root }] }, dom_id: "#swagger", deepLinking: true, validatorUrl: null });
  });
