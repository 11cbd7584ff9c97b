"use strict";
// series.html: with #KEY in its address one case's history, and otherwise the list.

const MAX_ROWS = 100;
const DIRECTIONS = { true: " Bigger is better.", false: "", null: " It is not judged, since its direction is unknown." };
const box = document.querySelector("input[type=search]");
const [searchPane, casePane] = ["search", "case"].map((id) => document.getElementById(id));
const METRICS = JSON.parse(casePane.dataset.metrics);
const BUCKETS = casePane.dataset.buckets.split(" ");

/** A case's page or a sweep, if there is one of that key. */
async function stored(key) {
  return BUCKETS.includes(key.slice(0, 2)) ? (await data(key.slice(0, 2)))[key] : undefined;
}

function table(head, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const body = element("table", {}, row("th", head), rows.slice(0, MAX_ROWS).map((cells) => row("td", cells)));
  const more = rows.length > MAX_ROWS ? lead(`The latest ${MAX_ROWS} of ${rows.length}.`) : null;
  return element("div", { className: "scroll" }, body, more);
}

function commitOf(run) {
  return run.commit ? [link(run.link, element("code", {}, run.commit)), ` ${run.subject}`, small(run.author)] : "";
}

function whenOf(run, column) {
  return element("span", { className: "tight" }, link(run.page, run.when || `run ${column + 1}`));
}

/** A chart for each clock or unit, then one for each other metric that the case has. */
function chartsOf(page) {
  const first = (line) => line.status?.search(/\d/) ?? 0;
  const charts = [...new Set(page.lines.map(titleOf))].map((title) => {
    const versions = page.lines.filter((line) => titleOf(line) === title).sort((a, b) => first(a) - first(b));
    const name = (n) => (versions.length > 1 ? `version ${n + 1}` : "median");
    const lines = versions.map((line, n) => ({ ...line, name: name(n) }));
    return { title, lines, field: "values", unit: lines[0].unit, metric: "value" };
  });
  for (const { title, field, unit, note } of METRICS) {
    // The clocks share one check, so one of them tells it all.
    const lines = charts.map((chart) => chart.lines.filter((line) => line[field])).find((l) => l.length);
    const named = lines?.map((line) => ({ ...line, name: line.name.replace("median", title.toLowerCase()) }));
    if (lines) charts.push({ title, lines: named, field, unit: unit ?? lines[0].unit, metric: field, note });
  }
  return charts;
}

function summary({ lines, field, unit, note }, { runs }) {
  const last = (line) => line[field].findLastIndex(Number.isFinite);
  const line = lines.reduce((a, b) => (last(b) > last(a) ? b : a));
  const column = last(line);
  if (column < 0) return "No run has given a value that can be trusted.";
  const when = column < runs.length - 1 ? `Last value, at ${runName(runs[column], column)}` : "Latest";
  const noise = line.spread ? `Noise: ${number(100 * line.spread, 2)}% from run to run.` : "";
  const direction = field === "values" ? DIRECTIONS[line.biggerIsBetter] : "";
  return `${when}: ${quantity(line[field][column], unit)}. ${note ?? noise}${direction}`;
}

/** Changes, failures and their ends, and changes of the environment. The latest come first. */
function events(page, timeline) {
  const found = Object.entries(timeline.environment).map(([column, changed]) => [
    +column,
    `Environment: ${changed.join("; ")}`,
  ]);
  for (const line of page.lines) {
    for (const { column, metric, text, incident, culprit } of line.marks) {
      const marked = link(incident, culprit ? `${text}, caused by ${culprit}` : text);
      found.push([column, [METRICS.some(({ field, unit }) => unit && field === metric) ? "" : `${titleOf(line)}: `, marked, incident ? "" : " (from history alone)"]]);
    }
    let before = "ok";
    timeline.runs.forEach((_, column) => {
      const status = statusOf(line, column) ?? before;
      const marked = line.marks.some((mark) => mark.column === column && mark.kind === status);
      if (status !== before && !marked) {
        found.push([column, `${titleOf(line)}: ${status === "ok" ? "ok again" : status.replace("_", " ")}`]);
      }
      before = status;
    });
  }
  return found
    .sort(([a], [b]) => b - a)
    .map(([column, what]) => [whenOf(timeline.runs[column], column), what, commitOf(timeline.runs[column])]);
}

function valuesTable(charts, timeline) {
  const cell = ({ lines, field, unit }, column) => {
    const value = lines.map((line) => line[field][column]).find(Number.isFinite);
    const status = lines.map((line) => statusOf(line, column)).find(Boolean) ?? "";
    if (value !== undefined) return element("span", { className: "tight" }, quantity(value, unit));
    return field === "values" ? status.replace("_", " ") : "";
  };
  const rows = timeline.runs.map((run, column) => [
    whenOf(run, column),
    ...charts.map((chart) => cell(chart, column)),
    commitOf(run),
  ]);
  return table(["Run", ...charts.map((chart) => chart.title), "Commit"], rows.reverse());
}

/** Of pairs of a key and a name, those that have a page, with it and its timeline. */
async function namedPages(pairs) {
  const found = await Promise.all(pairs.map(async ([key, name]) => ({ key, name, page: await stored(key) })));
  return Promise.all(found.filter(({ page }) => page?.runs).map(async (each) => ({ ...each, timeline: await data(each.page.runs) })));
}

function environmentChips(key, environments) {
  const chip = (each) => element("a", { href: `#${each.key}`, ariaCurrent: each.key === key ? "page" : null }, each.name);
  return element("p", { className: "chips" }, element("span", { className: "quiet" }, "Environment"), environments.map(chip));
}

/** The charts that need other cases' files: every environment or backend at once, and each parameter's sweep. */
async function showRelated(pane, page, timeline, environments) {
  const backends = await namedPages(page.backends);
  const sweeps = await Promise.all(page.sweeps.map(stored));
  for (const title of new Set(page.lines.map(titleOf))) {
    const figures = [
      [`${title}: all environments`, overlayFigure(environments, title, timeline)],
      [`${title}: all backends`, overlayFigure(backends, title, timeline)],
      ...sweeps.map((sweep) => [`${title} against ${sweep.param}, in the latest run`, sweepFigure(sweep, title)]),
    ];
    for (const [heading, figure] of figures.filter(([, figure]) => figure && pane.isConnected)) {
      const target = element("div", { className: "chart" });
      pane.append(card(heading, target));
      draw(target, figure, ({ keys }, n) => keys && !TOUCH && (location.hash = keys[n]));
    }
  }
}

function showCase(key, page, timeline, environments) {
  const siblings = page.backends.filter(([each]) => each !== key);
  const related = element("div", {});
  const reason = page.lines.map((line) => line.reason).findLast(Boolean);
  const [charts, happened] = [chartsOf(page), events(page, timeline)];
  const panes = charts.map((chart) => ({
    chart,
    target: element("div", { className: chart.field === "values" ? "chart" : "chart low" }),
    picked: element("p", { className: "quiet" }, `${TOUCH ? "Tap" : "Drag to zoom, and double-click to undo. Click"} a point for its commit and its run.`),
  }));
  const values = element("details", { className: "card" }, element("summary", {}, "The values"));
  values.addEventListener("toggle", () => values.append(valuesTable(charts, timeline)), { once: true });
  const parts = [
    element("h1", {}, page.case),
    lead(placeOf([page.backend, timeline.project, timeline.suite, timeline.device])),
    environments.length > 1 && environmentChips(key, environments),
    siblings.length && element("p", { className: "chips" }, siblings.map(([each, backend]) => link(`#${each}`, backend))),
    reason && card("The latest reason given", element("pre", {}, reason)),
    ...panes.map(({ chart, target, picked }) => card(chart.title, lead(summary(chart, timeline)), target, picked)),
    related,
    happened.length && card("What happened", table(["Run", "Event", "Commit"], happened)),
    values,
  ];
  casePane.replaceChildren(...parts.filter(Boolean));
  [searchPane.hidden, casePane.hidden, document.title] = [true, false, `${page.case} · nightbench`];
  scrollTo(0, 0);
  for (const { chart, target, picked } of panes) {
    draw(target, historyFigure(chart, timeline), ({ x }, n) => {
      const run = timeline.runs[x[n]];
      picked.replaceChildren(whenOf(run, x[n]), " ", ...commitOf(run));
    });
  }
  showRelated(related, page, timeline, environments);
}

async function route() {
  const key = location.hash.slice(1);
  const page = key && (await stored(key));
  if (page?.moved) return location.replace(`#${page.moved}`);
  const timeline = page?.runs && (await data(page.runs));
  const environments = await namedPages(page?.environments ?? []);
  if (!timeline) await showList(searchPane, key ? "That series has no run on the tracked branch. " : "");
  if (location.hash.slice(1) !== key) return;
  if (timeline) return showCase(key, page, timeline, environments);
  [searchPane.hidden, casePane.hidden, document.title] = [false, true, "Series · nightbench"];
}

function ask(name, value) {
  const asked = new URLSearchParams(location.search);
  asked.set(name, value);
  history[location.hash ? "pushState" : "replaceState"](null, "", `?${asked}`);
  route();
}

box.value = new URLSearchParams(location.search).get("q") ?? "";
box.addEventListener("input", () => ask("q", box.value));
searchPane.querySelector("select").addEventListener("change", ({ target }) => ask("show", target.value));
for (const button of searchPane.querySelectorAll("th button")) {
  // Numbers start with the largest.
  const [first, second] = button.parentNode.matches(".number") ? ["descending", "ascending"] : ["ascending", "descending"];
  const next = () => (button.parentNode.ariaSort === first ? second : first);
  button.addEventListener("click", () => ask("sort", (next() === "descending" ? "-" : "") + button.value));
}
addEventListener("popstate", route);
route();
