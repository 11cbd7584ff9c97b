"use strict";
// compare.html. A side is a device, an environment and a point: "latest", "commit:SHA" or "run:ID".

const MAX_ROWS = 300;
// A longer list starts closed, so that it does not push the series off the screen.
const OPEN_PACKAGES = 8;
const form = document.querySelector("form.sides");
const result = document.getElementById("result");
const SIDES = ["a", "b"];
const unique = (items) => [...new Set(items)];

/** Every run of the tables, each with its table and its column there. */
function runsOf(tables) {
  return tables.flatMap((table) => table.runs.map((run, column) => ({ ...run, table, column })));
}

/** One run for each suite. Where a commit was measured twice, the later one. */
function chosen(runs, point) {
  const fits = (run) =>
    point === "latest" ? run.table.onBranch : point === `commit:${run.commit}` || run.ids.some((id) => point === `run:${id}`);
  return [...new Map(runs.filter(fits).map((run) => [run.table.suite, run])).values()];
}

/** What a point is compared with by default: the one before it, or else the tracked branch. */
function before(runs, point) {
  const [run] = chosen(runs, point);
  if (!run?.table.onBranch) return "latest";
  const earlier = run.table.runs.slice(0, run.column);
  const commit = !point.startsWith("run:") && earlier.findLast((each) => each.commit && each.commit !== run.commit)?.commit;
  return commit ? `commit:${commit}` : earlier.length ? `run:${earlier.at(-1).ids[0]}` : point;
}

/** The point among `others` that is most like a point of `runs`: its commit, or else the latest. */
function alike(runs, point, others) {
  const commit = `commit:${chosen(runs, point)[0]?.commit}`;
  return point !== "latest" && chosen(others, commit).length ? commit : "latest";
}

/** The two runs of each suite that both sides have. */
function paired(old, fresh) {
  return fresh.map((b) => [old.find((a) => a.table.suite === b.table.suite), b]).filter(([a]) => a);
}

/** Each package whose version differs within a pair of runs, and the suites in which it does. */
async function packageChanges(pairs) {
  const recorded = pairs.filter(([a, b]) => a.packages && b.packages);
  const found = new Map();
  for (const [a, b] of recorded) {
    const [was, is] = (await Promise.all([data(a.packages), data(b.packages)])).map((each) => new Map(Object.entries(each)));
    for (const name of unique([...was.keys(), ...is.keys()]).filter((each) => was.get(each) !== is.get(each))) {
      const change = { name, a: was.get(name), b: is.get(name) };
      const id = JSON.stringify(change);
      found.set(id, { ...change, suites: [...(found.get(id)?.suites ?? []), b.table.suite] });
    }
  }
  return { changes: [...found.values()], recorded: recorded.length, suites: pairs.length };
}

/** By what makes two series comparable on any device, in any environment. A failure has an infinite value. */
async function valuesOf(runs) {
  const found = new Map();
  for (const { table, column } of runs) {
    const [series, packed] = await Promise.all([data(table.name), data(`${table.name}-${Math.floor(column / table.step)}`)]);
    const bytes = new DataView(Uint8Array.from(atob(packed), (character) => character.charCodeAt(0)).buffer);
    series.forEach(([name, backend, clock, cache, unit, version, biggerIsBetter, key], row) => {
      const value = bytes.getFloat32(4 * ((column % table.step) * series.length + row), true);
      const id = JSON.stringify([table.suite, name, backend, clock, cache, unit, version]);
      if (!Number.isNaN(value)) found.set(id, { name, backend, clock, cache, unit, biggerIsBetter, key, value, suite: table.suite });
    });
  }
  return found;
}

function fill(select, groups, value) {
  const options = (pairs) => pairs.map(([key, text]) => element("option", { value: key }, text));
  const filled = groups.filter(([, pairs]) => pairs.length);
  select.replaceChildren(...filled.flatMap(([label, pairs]) => (label ? element("optgroup", { label }, options(pairs)) : options(pairs))));
  select.value = value;
}

const named = (names) => [["", names.map((name) => [name, name])]];

function pointsOf(runs) {
  const newest = runs.toReversed().sort((a, b) => b.when.localeCompare(a.when));
  const commits = new Map(newest.filter((run) => run.commit).map((run) => [run.commit, run]));
  return [
    ["", [["latest", "The latest runs"]]],
    ["Commits", [...commits].map(([sha, run]) => [`commit:${sha}`, placeOf([sha.slice(0, 10), run.branch, run.subject])])],
    ["Runs", newest.map((run) => [`run:${run.ids[0]}`, placeOf([run.when || `run ${run.column + 1}`, run.table.suite, run.commit?.slice(0, 10), run.branch])])],
  ];
}

function means(rows) {
  const times = rows.filter(({ b, ratio }) => ratio && b.unit === "us");
  return unique(times.map(({ b }) => titleOf(b))).map((title) => {
    const logs = times.filter(({ b }) => titleOf(b) === title).map(({ ratio }) => Math.log(ratio));
    const mean = Math.exp(logs.reduce((sum, each) => sum + each) / logs.length);
    const over = small(`The geometric mean of B over A, for ${counted(logs.length)} series that both timed.`);
    return element("div", { className: "card" }, element("span", {}, title), element("strong", {}, changeOf(mean)), over);
  });
}

function comparedRow({ a, b, ratio }) {
  const cell = ({ value, unit }) => (value === Infinity ? element("b", { className: "bad" }, "fails") : quantity(value, unit));
  const bigger = b.unit !== "us" && { true: "bigger is better", false: "smaller is better" }[b.biggerIsBetter];
  const place = placeOf([b.backend, titleOf(b).replace(" clock", "").toLowerCase(), b.suite, bigger]);
  return element(
    "tr",
    {},
    element("td", { className: "name" }, link(b.key && `series.html#${b.key}`, b.name), small(place)),
    ...[cell(a), cell(b), element("b", {}, ratio ? changeOf(ratio) : "")].map((each) => element("td", { className: "number" }, each)),
  );
}

function packagesCard({ changes, recorded, suites }) {
  if (!recorded) return null;
  const gap = recorded < suites ? lead(`Both sides recorded their packages in only ${recorded} of ${suites} suites.`) : null;
  if (!changes.length) return card("No package differs", gap);
  // What only one side has comes last, since it is seldom the cause.
  const ordered = changes.toSorted((x, y) => !(x.a && x.b) - !(y.a && y.b) || x.name.localeCompare(y.name));
  const version = (text) => element("td", { className: text ? "name" : "quiet" }, text ?? "none");
  const rows = ordered.map(({ name, a, b, suites: where }) =>
    element("tr", {}, element("td", { className: "name" }, name, where.length < suites ? small(where.join(", ")) : null), version(a), version(b)),
  );
  const head = element("tr", {}, ["Package", "A", "B"].map((name) => element("th", {}, name)));
  const count = unique(changes.map(({ name }) => name)).length;
  const title = element("summary", {}, count === 1 ? "1 package differs" : `${counted(count)} packages differ`);
  const table = element("div", { className: "scroll" }, element("table", {}, head, rows));
  return element("details", { className: "card packages", open: rows.length <= OPEN_PACKAGES }, title, gap, table);
}

function showComparison(old, fresh, packages) {
  const rows = [...fresh].filter(([id]) => old.has(id)).map(([id, b]) => {
    const a = old.get(id);
    const ratio = [a.value, b.value].every((value) => value > 0 && value < Infinity) ? b.value / a.value : null;
    const broke = (a.value === Infinity) !== (b.value === Infinity);
    return { a, b, ratio, size: broke ? Number.MAX_VALUE : Math.abs(Math.log(ratio ?? 1)) };
  });
  const alone = `${counted(old.size - rows.length)} only in A, and ${counted(fresh.size - rows.length)} only in B`;
  const cut = rows.length > MAX_ROWS ? ` These are the ${MAX_ROWS} that differ most.` : "";
  const head = ["Series", "A", "B", "Change"].map((name, n) => element("th", { className: n ? "number" : "" }, name));
  const body = rows.sort((x, y) => y.size - x.size).slice(0, MAX_ROWS).map(comparedRow);
  const table = element("div", { className: "scroll" }, element("table", {}, element("tr", {}, head), body));
  result.replaceChildren(
    element("div", { className: "figures" }, means(rows)),
    packagesCard(packages) ?? "",
    card(`${counted(rows.length)} series in common`, lead(`There are ${alone}.${cut}`), rows.length ? table : null),
  );
}

async function compare() {
  const [all, address] = [await data("tables"), location.search];
  if (!all.length) return result.replaceChildren(card("There is nothing to compare yet"));
  const asked = new URLSearchParams(address);
  const among = (name, options) => (options.includes(asked.get(name)) ? asked.get(name) : options[0]);
  const projects = unique(all.map((table) => table.project));
  const project = among("project", projects);
  const tables = all.filter((table) => table.project === project);
  const latest = (table) => table.runs.at(-1).when;
  const devicesOf = (some) => unique(some.toSorted((a, b) => latest(b).localeCompare(latest(a))).map((table) => table.device));
  const devices = devicesOf(tables);
  const on = { b: among("b_on", [...devicesOf(tables.filter((table) => table.environment === asked.get("b_in"))), ...devices]) };
  on.a = among("a_on", [on.b, ...devices]);
  const environmentsOf = (some) => unique(some.map((table) => table.environment)).sort((a, b) => (b === "default") - (a === "default") || a.localeCompare(b));
  const environments = environmentsOf(tables);
  const within = { b: among("b_in", [...environmentsOf(tables.filter((table) => table.device === on.b)), ...environments]) };
  within.a = among("a_in", [within.b, ...environments]);
  const tablesOf = (side) => tables.filter((table) => table.device === on[side] && table.environment === within[side]);
  const runs = Object.fromEntries(SIDES.map((side) => [side, runsOf(tablesOf(side))]));
  const known = (side) => (chosen(runs[side], asked.get(side) ?? "").length ? asked.get(side) : null);
  const points = { b: known("b") ?? "latest" };
  const samePlace = on.a === on.b && within.a === within.b;
  points.a = known("a") ?? (samePlace ? before(runs.b, points.b) : alike(runs.b, points.b, runs.a));
  fill(form.project, named(projects), project);
  for (const side of SIDES) {
    // A link may name any of the runs that share a column.
    if (points[side].startsWith("run:")) points[side] = `run:${chosen(runs[side], points[side])[0].ids[0]}`;
    fill(form[`${side}_on`], named(devices), on[side]);
    fill(form[`${side}_in`], named(environments), within[side]);
    form[`${side}_in`].parentNode.hidden = environments.length < 2;
    fill(form[side], pointsOf(runs[side]), points[side]);
  }
  [form.hidden, form.project.parentNode.hidden] = [false, projects.length < 2];
  const empty = SIDES.find((side) => !runs[side].length);
  if (empty) return result.replaceChildren(card(`The environment ${within[empty]} has no run on ${on[empty]}`));
  const sides = SIDES.map((side) => chosen(runs[side], points[side]));
  const pairs = paired(...sides);
  const loaded = await Promise.all([...sides.map(valuesOf), packageChanges(pairs)]);
  if (location.search !== address) return;
  showComparison(...loaded);
  if (!samePlace && pairs.some(([a, b]) => a.commit !== b.commit)) {
    result.prepend(element("p", { className: "card notice" }, "The two sides are also at different commits."));
  }
}

form.addEventListener("change", ({ target }) => {
  const asked = new URLSearchParams(new FormData(form));
  // With another device or environment, A's point follows B's again.
  if (/_(on|in)$/.test(target.name)) asked.delete("a");
  history.replaceState(null, "", `?${asked}`);
  compare();
});
compare();
