"use strict";
{
  const reference = document.getElementById("reference");
  SwaggerUIBundle({
    domNode: reference,
    url: reference.dataset.schema,
    validatorUrl: null,
    defaultModelsExpandDepth: -1,
    requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": reference.dataset.csrf } }),
  });
}
