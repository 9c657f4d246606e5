// Shows how much of a bill has been sent.
document.addEventListener("htmx:xhr:progress", ({ detail }) => {
  const bar = document.getElementById("sent");
  if (bar && detail.total) Object.assign(bar, { hidden: false, value: detail.loaded / detail.total });
});
