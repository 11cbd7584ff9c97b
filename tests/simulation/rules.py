"""The rules of docs/detection.md, checked against a world's truth. Each yields what broke it."""

import math
from collections import Counter
from itertools import pairwise

from nightbench.checks.judging.replay import replay
from nightbench.records.comparison import GATE, Answer
from nightbench.records.findings import Origin, State
from nightbench.records.kinds import Kind
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.runs import MAIN
from simulation.machine import FAILURES

# The rules speak of 20%. The truth must be a little beyond that, or noise could hide it.
LARGE = math.log(1.25)
# A search may measure so many cases at each step, however many began together.
FEW = 10


class Chance(str):
    """A wrong answer that the noise of the measurements supports. A test has a rate of these."""


def findings_of(incidents, case=None):
    every = (finding for incident in incidents for finding in incident.findings)
    return [each for each in every if case in (None, each.series.case) and each.kind != Kind.FASTER]


def is_broken(effects):
    return any(each.kind in FAILURES for each in effects)


def fails(case, effects):
    return any(each.kind == "wrong" and case in each.cases for each in effects)


def chooses_worse(machine, name, a, b):
    """Whether the choice that an autotuner has stored for `b` is slower than that for `a`."""
    is_stored = machine.world.cases[name].stores_choice
    return is_stored and machine.choice(name, b) > machine.choice(name, a)


def told(nights):
    """The findings that people have been told of, and that were not fixed or given up since."""
    last_night = {f.id for f in findings_of(nights.diaries[-2].incidents) if not f.is_over}
    every = findings_of(each for each in nights.incidents if each.told)
    # One whose commit was rewritten tonight may have made way for a larger one.
    on_branch = {run.run_id for run in nights.runs()}
    return [
        f
        for f in every
        if not f.is_over or (f.id in last_night and f.first_bad.run_id not in on_branch)
    ]


def last_two(nights):
    """Last night's run and tonight's, if tonight has ended."""
    if nights.n and nights.diaries[-1].ended:
        both = [diary.measured for diary in nights.diaries[-2:]]
        # A run that was never judged is lost with its commit.
        is_lost = (
            nights.world.days[nights.n - 1].fails == "judge" and both[0].run not in nights.runs()
        )
        if not (is_lost or any(each.run.is_absent for each in both)):
            yield both


def step_of(nights, name, runs):
    """How far the case lies above its baseline in these runs, if that is large and beyond noise."""
    machine, case = nights.machine, nights.world.cases[name]
    timed = lambda each: name in each.results and each.results[name].value is not None  # noqa: E731
    stored = (nights.stored[run.run_id] for run in nights.runs())
    past = [each for each in stored if each.night < runs[0].night and timed(each)]
    if not (past and all(map(timed, runs))):
        return 0
    truth = lambda each: machine.cost(name, each.effects)  # noqa: E731
    seen = lambda each: case.cost(each.results[name].value)  # noqa: E731
    # A commit that edits its own benchmark cannot be compared with its parent.
    edits = [
        {e for e in each.effects if e.kind == "edit" and name in e.cases}
        for each in (past[-1], *runs)
    ]
    level = min(min(truth(each), seen(each)) for each in runs)
    size = level - max(max(truth(each), seen(each)) for each in past[-3:])
    # Changes that were not reported count as noise, and so do runs that were dropped.
    earlier = [
        each for each in nights.stored.values() if each.night < runs[0].night and timed(each)
    ]
    known = {
        p.run_id
        for f in findings_of(nights.incidents, name)
        for p in (f.first_bad, f.returned)
        if p and not f.kind.is_failure
    }
    steps = (
        abs(truth(a) - truth(b)) / 2 for a, b in pairwise(earlier) if b.run.run_id not in known
    )
    strays = (abs(seen(each) - truth(each)) for each in earlier)
    noise = max(*strays, *steps, *case.candidates, 0)
    # A level that it has had before, and that was no incident then, may be part of its noise.
    reported = [f for f in findings_of(nights.incidents, name) if f.state == State.FIXED]
    fixed = {f.first_bad.run_id for f in reported}
    is_familiar = any(seen(each) > level - size / 2 for each in past) and not fixed
    own = [each for each in past if each.results[name].version == runs[0].results[name].version]
    is_new = all(each == edits[0] for each in edits) and not is_familiar
    return size if is_new and size >= max(LARGE, (25 if len(own) < 5 else 6) * noise) else 0


def stays_open(nights):
    """a, b, d, i: what fails or is 20% worse, and stays so, is emailed by its second night."""
    for runs in last_two(nights):
        if all(each.run.failure for each in runs) and not any(
            f.series.whole_suite for f in told(nights)
        ):
            yield "the suite has failed twice, and nobody was told"
        for name, case in nights.world.cases.items():
            ours = [each for each in told(nights) if each.series.case == name]
            results = [each.results.get(name) for each in runs]
            is_under = case.at_least and all(
                r and r.value and r.value < case.at_least for r in results
            )
            is_wrong = all(results) and all(fails(name, each.effects) for each in runs)
            if (is_under or is_wrong) and not any(each.kind.is_failure for each in ours):
                yield f"{name} has failed twice, and nobody was told"
            if size := step_of(nights, name, runs):
                earlier = nights.diaries[-3].incidents if nights.n > 1 else ()
                before = {f.id: f.change.size for f in findings_of(i for i in earlier if i.told)}
                # A new series' first size includes the edit, which a rerun then takes out.
                before |= {
                    f.id: f.change.size
                    for f in ours
                    if f.origin == Origin.NEW_SERIES and f.change.size < before.get(f.id, 0)
                }
                new = sum(each.change.size - before.get(each.id, 0) for each in ours)
                total = min(nights.machine.cost(name, each.effects) for each in runs)
                untold = min(size - new, total - sum(each.change.size for each in ours))
                if min(untold, size - new) >= LARGE and (untold >= LARGE or not ours):
                    whole, part = math.exp(size), math.exp(untold)
                    yield f"{name} is x{whole:.2f} worse, and x{part:.2f} of that is untold"


def spikes_are_silent(nights):
    """a: one bad night sends nothing."""
    for finding in findings_of(nights.diaries[-1].emailed):
        name = finding.series.case
        if finding.kind.is_failure or finding.state == State.CONFIRMED:
            continue
        runs = [each for each in nights.stored.values() if name in each.results]
        if len({nights.machine.cost(name, each.effects) for each in runs}) == 1:
            text = f"{name} never changed, and was reported"
            yield Chance(text) if finding.runs > 1 else text


def blame_is_earned(nights):
    """c: a commit is named only if it is guilty, and its parent was measured and is good."""
    known = {f.id: f for f in findings_of(nights.diaries[-2].incidents)} if nights.n else {}
    machine, day = nights.machine, nights.world.days[nights.n]
    for finding in findings_of(nights.incidents):
        old, name = known.get(finding.id), finding.series.case
        causes = finding.culprit, finding.guilty_packages
        if not any(causes) or (old and causes == (old.culprit, old.guilty_packages)):
            continue
        good, bad = finding.rerun.span
        if finding.culprit and (
            bad[MAIN] != finding.culprit.sha
            or good[MAIN] not in nights.world.commits[bad[MAIN]].parents
        ):
            yield f"{finding.culprit.sha} is named, and was not compared with its parent"
        measured = {(p.sha, p.undone) for p in machine.processes if name in p.cases}
        ends = [(pins[MAIN], pins.get(PACKAGES_PIN, "")) for pins in (good, bad)]
        before, after = (machine.effects(day, *end) for end in ends)
        if ends[0] not in measured:
            yield f"{ends[1]} is named for {name}, and {ends[0]} was never measured"
        elif finding.series.whole_suite:
            if not any(
                FAILURES.get(each.kind) == finding.failure.detail for each in {*after} ^ {*before}
            ) and not (is_broken(before) and is_broken(after) and before != after):
                yield f"{ends[1]} is named, and did not break the suite"
        elif not any(name in each.cases for each in {*after} ^ {*before}):
            text = f"{ends[1]} is named, and did nothing to {name}"
            yield text if chooses_worse(machine, name, good[MAIN], bad[MAIN]) else Chance(text)
        elif (
            any(each.kind == "edit" and name in each.cases for each in {*after} ^ {*before})
            and finding.kind == Kind.SLOWER
        ):
            yield f"{ends[1]} is named for editing the benchmark of {name}"


def a_broken_suite_is_one_incident(nights):
    """c: and it ends when the suite runs again."""
    diary = nights.diaries[-1]
    active = [i for i in nights.incidents if i.is_active and i.findings[0].series.whole_suite]
    causes = Counter(each.findings[0].failure.detail for each in active)
    if max(causes.values(), default=0) > 1:
        yield "one failure of the suite is several incidents"
    if diary.ended and active and not diary.measured.run.failure:
        yield "the suite runs again, and its incident is still open"


def knowledge_only_grows(nights):
    """e: nothing erases a culprit."""
    now = {f.id: f for f in findings_of(nights.incidents)}
    for old in findings_of(nights.diaries[-2].incidents) if nights.n else ():
        if old.culprit and not (old.id in now and now[old.id].culprit):
            yield f"{old.culprit.sha} was the culprit for {old.series.case}, and no longer is"


def incidents_are_emailed_once(nights):
    """f: whether a night or a backfill found them."""
    sent = Counter(each.id for diary in nights.diaries for each in diary.emailed)
    for incident in nights.incidents:
        is_due = incident.is_active and nights.diaries[-1].ended
        if sent[incident.id] > 1 or (is_due and not sent[incident.id]):
            yield f"[{incident.id}] was emailed {sent[incident.id]} times"


def worst_comes_first(nights):
    """g: the first rerun has the worst suspect, and a search measures only a few cases."""
    diary, day = nights.diaries[-1], nights.world.days[nights.n]
    processes = [each for each in nights.machine.processes if each.night == nights.n]
    if any(each.is_probe and len(each.cases) > FEW for each in processes):
        yield "a search measured more than a few cases"
    new = [
        f
        for f in diary.judged
        if f.state == State.SUSPECT and not f.rerun and f.investigation.spans
    ]
    others = [f for f in diary.judged if f not in new and (f.is_watched or f.kind.is_failure)]
    if (
        new
        and processes
        and not (
            others
            or day.confirm_budget is not None
            or day.backfills
            or day.retries_an_incident
            or any(f.kind.is_failure for f in new)
        )
    ):
        worst = max(new, key=lambda each: each.change.size)
        if (
            worst.last_good.pins != worst.first_bad.pins
            and worst.series.case not in processes[0].cases
        ):
            yield f"{worst.series.case} was the worst suspect, and was not the first to be rerun"


def culprits_are_found(nights):
    """b, d, e, i: after calm nights, each lasting regression that can be told apart is traced."""
    world, machine, last = nights.world, nights.machine, nights.world.days[-1]
    runs = [nights.stored[run.run_id] for run in nights.runs() if not run.is_absent]
    lasting = machine.effects(last, last.head)
    if world.never_reruns or is_broken(lasting):
        return
    named = {
        e
        for f in findings_of(nights.incidents)
        if f.rerun and (f.culprit or f.guilty_packages)
        for e in _brought_by(nights, f)
    }
    for before, after in pairwise(runs):
        commits = [
            c
            for c in world.ancestors(after.run.commit_sha)
            if c not in world.ancestors(before.run.commit_sha)
        ]
        for effect in ({*after.effects} - {*before.effects}) & {*lasting} - {*last.machine} - named:
            for name in effect.cases[:1] if effect.kind in ("slow", "wrong") else ():
                if _can_be_traced(nights, effect, name, before, after, commits):
                    yield f"{effect} was never traced to its cause"


def _brought_by(nights, finding):
    day = nights.world.days[-1]
    good, bad = (
        {*nights.machine.effects(day, p[MAIN], p.get(PACKAGES_PIN, ""))} for p in finding.rerun.span
    )
    return bad - good


def _can_be_traced(nights, effect, name, before, after, commits):
    """Whether it is the plain cause of a step, with nothing else in the way of a search."""
    world = nights.world
    states = [world.commits[sha].effects for sha in commits]
    states += [
        world.commits[parent].effects for sha in commits for parent in world.commits[sha].parents
    ]
    since = [each for each in nights.stored.values() if each.night >= after.night]
    nearby = {
        e
        for effects in (*states, *(each.effects for each in nights.stored.values()))
        for e in effects
    }
    others = {e for e in nearby if name in e.cases or e.kind in FAILURES} - {effect}
    is_kept = all(effect in each.effects for each in since if each.night > after.night)
    if not is_kept or any(
        e.kind != "slow" or e.size < 0 or e not in since[-1].effects for e in others
    ):
        return False
    if effect.kind == "wrong":
        return True
    if world.cases[name].noise == 0 and not others and effect.size > 0:
        is_first = not any(
            nights.machine.cost(name, e.effects)
            for e in nights.stored.values()
            if e.night < after.night
        )
        return is_first and not (effect.needs_company or world.cases[name].at_least)
    later = next((each for each in since if each.night > after.night and each.results), None)
    size = step_of(nights, name, [after, later]) if later and before.night < after.night else 0
    noise = max(
        abs(
            world.cases[name].cost(each.results[name].value)
            - nights.machine.cost(name, each.effects)
        )
        for each in since
        if each.results
    )
    return min(size, effect.size) >= max(LARGE, 6 * noise)


def comparisons_are_honest(nights):
    """b, h: `compare` passes no regression, and takes nothing else for one."""
    world, machine, day = nights.world, nights.machine, nights.world.days[-1]
    a, b = sorted(
        machine.random.sample(world.first_parents(day.head) * 2, 2), key=list(world.commits).index
    )
    before, after = machine.effects(day, a), machine.effects(day, b)
    if any(each.kind == "unbuildable" for each in before):
        return
    comparison = nights.compare(a, b, machine.random.choice([None, None, 10, 40]))
    answer, changed = comparison.answer, {*before} ^ {*after}
    for row in comparison.times:
        name, verdict = row.series.case, row.verdict
        ours = [each for each in changed if name in each.cases]
        if verdict == Kind.SLOWER and not ours and chooses_worse(machine, name, a, b):
            yield f"compare {a} {b} blamed the choice of {name}'s autotuner"
        rises = (
            machine.cost(name, machine.effects(day, b, whole=whole))
            - machine.cost(name, machine.effects(day, a, whole=whole))
            for whole in (True, False)
        )
        if verdict == "unchanged" and min(rises) >= math.log1p(GATE) - 1e-9:
            text = f"compare {a} {b} called {name} unchanged"
            yield Chance(text) if machine.real_noise else text
    worse = is_broken(after) and not is_broken(before)
    may_be_worse = is_broken(after) and any(each.kind in FAILURES for each in changed)
    for name in world.cases:
        ours = [each for each in changed if name in each.cases]
        kinds = {e.kind for e in (*before, *after) if name in e.cases} - {"slow", "rename"}
        rise = machine.cost(name, after) - machine.cost(name, before)
        alone = [machine.cost(name, machine.effects(day, sha, whole=False)) for sha in (a, b)]
        can_compare = not (is_broken(before) or is_broken(after))
        worse |= (
            can_compare
            and rise >= LARGE
            and not kinds & {"wrong", "flaky"}
            and not any(e.kind == "edit" for e in ours)
        )
        worse |= (
            can_compare
            and fails(name, after)
            and not any(e.kind in ("wrong", "flaky") and name in e.cases for e in before)
        )
        is_edited = (
            any(e.kind in ("edit", "rename") for e in ours) and not world.cases[name].at_least
        )
        may_be_worse |= not is_broken(after) and (
            ((rise > 0 or alone[1] > alone[0]) and not is_edited)
            or (bool(ours) and bool(world.cases[name].candidates) and not is_edited)
            or "flaky" in kinds
            or (fails(name, after) and (is_broken(before) or not fails(name, before)))
        )
        may_be_worse |= is_broken(before) and bool(world.cases[name].at_least)
    if worse and answer == Answer.PASSED:
        yield f"compare {a} {b} passed"
    if answer == Answer.REGRESSION and not may_be_worse:
        text = f"compare {a} {b} found a regression"
        yield (
            text
            if is_broken(after) or any(e.kind in ("edit", "rename") for e in changed)
            else Chance(text)
        )


def replay_lists_what_nights_send(nights):
    """Where no rerun ever ran, the nights too had only history to go by."""
    if (
        nights.world.never_reruns
        and not nights.dropped_runs("ops")
        and not any(day.backfills for day in nights.world.days)
    ):
        history = nights.history([run for run in nights.runs() if run.device == "gpu"])
        sent = {f.series.case for each in nights.incidents for f in each.findings}
        for finding in replay(history, nights.detection) if history.series else ():
            if finding.series.case not in sent and finding.origin != Origin.DRIFT:
                yield f"replay lists {finding.series.case}, of which no night told"


EACH_NIGHT = (
    stays_open,
    spikes_are_silent,
    blame_is_earned,
    a_broken_suite_is_one_incident,
    knowledge_only_grows,
    incidents_are_emailed_once,
    worst_comes_first,
)
AT_THE_END = (culprits_are_found, comparisons_are_honest, replay_lists_what_nights_send)
