// Draws each .chart from the JSON beside it. A colour written as --name is the stylesheet's.
"use strict";
{
  const colours = (_, value) =>
    typeof value === "string" && /^--[a-z0-9]+$/.test(value) && /color$/.test(_) ? getComputedStyle(document.body).getPropertyValue(value) : value;

  const figureOf = (chart) => chart.parentElement.dataset.liveFigure ?? document.getElementById(chart.dataset.figure).textContent;

  function draw(chart) {
    const { data, layout } = JSON.parse(figureOf(chart));
    const axis = { gridcolor: "--line", zerolinecolor: "--line", automargin: true, fixedrange: true };
    const figure = {
      data,
      layout: {
        font: { family: getComputedStyle(document.body).fontFamily, color: "--soft", size: 12 },
        paper_bgcolor: "--card",
        plot_bgcolor: "--card",
        margin: { l: 8, r: 8, t: 8, b: 8 },
        uirevision: "kept", // what was hidden through the legend stays so
        barmode: "relative",
        hovermode: "x unified",
        hoverlabel: { bgcolor: "--card", bordercolor: "--edge", font: { color: "--text" }, namelength: -1 },
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
        ...layout,
        xaxis: { ...axis, ...layout.xaxis },
        yaxis: { ...axis, ...layout.yaxis },
      },
      config: { displayModeBar: false, responsive: true, typesetMath: false },
    };
    return Plotly.react(chart, JSON.parse(JSON.stringify(figure), colours));
  }

  // A page whose first chart comes with a refresh fetches Plotly only then.
  let loading;
  const plotly = (src) =>
    window.Plotly ?? (loading ??= new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), { src, onload }))));

  const drawn = new Map();
  async function drawWhatChanged() {
    for (const chart of drawn.keys()) if (!chart.isConnected && drawn.delete(chart)) Plotly.purge(chart);
    for (const chart of document.querySelectorAll(".chart")) {
      await plotly(chart.parentElement.dataset.plotly);
      if (!chart.isConnected || drawn.get(chart) === figureOf(chart)) continue;
      const first = !drawn.has(chart);
      drawn.set(chart, figureOf(chart));
      draw(chart).then(() => first && chart.on("plotly_click", follow));
    }
  }

  function follow({ points }) {
    const link = points.find((point) => point.customdata)?.customdata;
    if (link) location.assign(link);
  }

  drawWhatChanged();
  document.addEventListener("htmx:afterSettle", drawWhatChanged);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach((_, chart) => draw(chart)));
}
