"use strict";
// fast_p against p, and over time.

const SHARE = { tickformat: ".0%", range: [-0.03, 1.03] };

function curves(models) {
  const traces = models.map(({ name, p, curve }, n) => ({
    name: asText(name),
    x: p,
    y: curve ?? [],
    mode: "lines",
    line: { ...look(n).line, width: 2 },
    hovertemplate: "%{y:.0%} beat %{x}×<extra></extra>",
  }));
  return [traces, { showlegend: true, xaxis: { title: { text: "p, the speed-up to beat" } }, yaxis: SHARE }];
}

function overTime(models) {
  const dated = models.every((model) => model.runs.every((run) => run.when));
  const traces = models.map(({ name, curve, runs }, n) => ({
    name: `${asText(name)}: ${curve ? "fast₁" : "right"}`,
    x: runs.map((run, place) => (dated ? run.when : place + 1)),
    y: runs.map((run) => (curve ? run.fast : run.correct)),
    mode: "lines+markers",
    hovertemplate: "%{x}: %{y:.0%}<extra></extra>",
    ...look(n),
  }));
  return [traces, { showlegend: true, xaxis: dated ? {} : { title: { text: "Run" }, dtick: 1 }, yaxis: SHARE }];
}

for (const level of document.querySelectorAll("[data-models]")) {
  const models = JSON.parse(level.dataset.models);
  for (const target of level.querySelectorAll(".curves")) draw(target, () => curves(models));
  for (const target of level.querySelectorAll(".over-time")) draw(target, () => overTime(models));
}
