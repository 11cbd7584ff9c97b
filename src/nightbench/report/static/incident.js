"use strict";
// The samples of a confirmation.

for (const target of document.querySelectorAll("[data-rerun]")) {
  const { good, bad, unit } = JSON.parse(target.dataset.rerun);
  const [size, name] = scaleOf(Math.min(...good, ...bad), unit);
  const row = (values, label, n) => ({
    x: values.map((value) => value / size),
    y: values.map((_, pair) => 1 - n + (pair / values.length - 0.5) * 0.4),
    text: values.map((value, pair) => `${label}, pair ${pair + 1}: ${asText(quantity(value, unit))}`),
    mode: "markers",
    hoverinfo: "text",
    marker: { ...look(n).marker, size: 10, opacity: 0.8 },
  });
  draw(target, () => [
    [row(good, "Before", 0), row(bad, "After", 1)],
    {
      showlegend: false,
      xaxis: { title: { text: asText(name) } },
      yaxis: { tickvals: [1, 0], ticktext: ["Before", "After"], range: [-0.6, 1.5], fixedrange: true },
    },
  ]);
}
