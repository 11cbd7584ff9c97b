"use strict";
// The charts of a series page. `lines` are the versions of one series, and `timeline` has its runs.

const STATUSES = JSON.parse(document.getElementById("case").dataset.statuses);
const FAILURES = ["incorrect", "error", "missing"];
// About 19 runs of 20 lie within so many deviations of their level.
const BAND = 2;

/** Undefined where the series has no result. */
function statusOf(line, column) {
  const status = line.status ? STATUSES[line.status[column]] : "ok";
  return status === "ok" && !Number.isFinite(line.values[column]) ? "without a trusted value" : status;
}

function runName(run, column) {
  return [run.when, run.commit].filter(Boolean).join(" · ") || `run ${column + 1}`;
}

function hover(timeline, column, events) {
  const run = timeline.runs[column];
  const lines = [...events, runName(run, column), run.subject, run.author].filter(Boolean);
  return lines.map((line) => (line.length > 70 ? `${line.slice(0, 70)}…` : line)).join("\n");
}

/** Runs are evenly spaced, in the order of their commits, and named by what tells them apart. */
function runAxis(runs) {
  function ticks([from, to], width) {
    const [first, last] = [Math.max(Math.ceil(from), 0), Math.min(Math.floor(to), runs.length - 1)];
    const step = Math.max(Math.ceil((last - first + 1) / Math.max(Math.floor(width / 115), 1)), 1);
    const columns = [];
    for (let column = first; column <= last; column += step) columns.push(column);
    const days = columns.map((column) => runs[column].when.slice(0, 10));
    const byDay = days.every(Boolean) && new Set(days).size === days.length;
    return columns.map((column, n) => [column, byDay ? days[n] : (runs[column].commit ?? `run ${column + 1}`)]);
  }
  return { range: [-0.7, runs.length - 0.3], ticks, zooms: true };
}

/** The vertical axis for some values, and the divisor that puts them in its unit. */
function valueAxis(all, unit) {
  const values = all.filter(Number.isFinite).sort((a, b) => a - b);
  const [size, title] = scaleOf(values[values.length >> 1] ?? 1, unit);
  // An error ratio of zero has no place on a logarithmic axis.
  return [{ title, log: values[0] > 0 && values.at(-1) / values[0] > 30 }, size];
}

function lineTrace(name, look, values, unit, size, timeline) {
  const x = values.map((_, column) => column).filter((column) => Number.isFinite(values[column]));
  const y = x.map((column) => values[column] / size);
  const text = x.map((column) => hover(timeline, column, [`${name}: ${quantity(values[column], unit)}`]));
  return { name, look, x, y, text, line: true };
}

function band(lines, size) {
  const boxes = lines.filter((line) => line.spread).flatMap((line) =>
    line.levels.map(([first, last, level]) => [
      first - 0.5,
      last + 0.5,
      ...[-BAND, BAND].map((way) => (level * Math.exp(way * line.spread)) / size),
    ]),
  );
  return { name: "noise band", boxes };
}

function historyFigure({ lines, field, unit, metric }, timeline) {
  const timed = field === "values";
  const [y, size] = valueAxis(lines.flatMap((line) => line[field]), unit);
  const marks = lines.flatMap((line) => line.marks).filter((mark) => mark.metric === metric);
  const rail = (name, events, style) => ({
    name,
    x: events.map(([column]) => +column),
    text: events.map(([column, words]) => hover(timeline, +column, words.slice(0, 8))),
    ...style,
  });
  const gaps = (failed) =>
    (timed ? lines : []).flatMap((line) =>
      timeline.runs
        .map((_, column) => [column, statusOf(line, column) ?? "ok"])
        .filter(([, status]) => status !== "ok" && FAILURES.includes(status) === failed)
        .map(([column, status]) => [column, [status.replace("_", " ")]]),
    );
  const traces = [
    ...(timed ? [band(lines, size)] : []),
    ...lines.map((line, n) => lineTrace(line.name, n, line[field], unit, size, timeline)),
    rail("change", marks.map(({ column, text }) => [column, [text]]), { rail: "first", symbol: "down", tone: "text" }),
    rail("environment changed", Object.entries(timeline.environment), { rail: "second", symbol: "diamond", tone: "warn", open: true }),
    rail("failed", gaps(true), { rail: "last", symbol: "cross", tone: "bad" }),
    rail("no value", gaps(false), { rail: "last", symbol: "circle", tone: "quiet", open: true }),
  ];
  const labels = marks.map(({ column, text }) => ({ x: column, text }));
  return { x: runAxis(timeline.runs), y: { ...y, zero: !timed }, traces, labels, rails: true };
}

/** For each of our runs, the column of theirs at the same commit. Repeats are paired from the latest. */
function counterparts(ours, theirs) {
  const occasion = (run) => run.commit ?? run.when.slice(0, 10);
  const columns = new Map(theirs.runs.map((run) => [occasion(run), []]));
  theirs.runs.forEach((run, column) => columns.get(occasion(run)).push(column));
  return ours.runs.toReversed().map((run) => columns.get(occasion(run))?.pop()).reverse();
}

/** Along `axis`, one line for each named page that has the chart of this title. Each has a timeline of its own. */
function overlayFigure(pages, title, axis) {
  const merged = pages.map(({ name, page, timeline }) => {
    const [lines, columns] = [page.lines.filter((line) => titleOf(line) === title), counterparts(axis, timeline)];
    const values = columns.map((column) => lines.map((line) => line.values[column]).find(Number.isFinite));
    return { name, values, unit: lines[0]?.unit, runs: columns.map((column) => timeline.runs[column]) };
  }).filter(({ values }) => values.some(Number.isFinite));
  if (merged.length < 2) return null;
  const [y, size] = valueAxis(merged.flatMap(({ values }) => values), merged[0].unit);
  const traces = merged.map(({ name, values, unit, runs }, n) => lineTrace(name, n, values, unit, size, { runs }));
  return { x: runAxis(axis.runs), y, traces };
}

/** The latest run's values against a parameter, with a line for each backend. */
function sweepFigure({ param, points }, title) {
  const ours = points.filter((point) => titleOf(point) === title).sort((a, b) => a.x - b.x);
  if (new Set(ours.map(({ x }) => x)).size < 2) return null;
  const [y, size] = valueAxis(ours.map(({ value }) => value), ours[0].unit);
  const traces = [...new Set(ours.map(({ backend }) => backend))].sort().map((name, look) => {
    const line = ours.filter(({ backend }) => backend === name);
    return {
      name,
      look,
      line: true,
      x: line.map(({ x }) => x),
      y: line.map(({ value }) => value / size),
      text: line.map(({ x, value, unit }) => `${name}, ${param} = ${number(x, 15)}\n${quantity(value, unit)}`),
      keys: line.map(({ key }) => key),
    };
  });
  return { x: { title: param, log: ours[0].x > 0 && ours.at(-1).x / ours[0].x > 10 }, y, traces };
}
