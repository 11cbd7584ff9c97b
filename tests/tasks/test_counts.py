"""Counts and kernel times as suspects, the device clock's threshold, and compile time."""

import pytest

from nightbench.checks.history.counts import rises
from nightbench.records.history import Counts
from scenes import body


def timed(time, **more):
    return {"samples_us": [time * f for f in (0.999, 1, 1, 1, 1.001)], **more}


def kernels(**times):
    return [{"name": name, "time_us": time} for name, time in times.items()]


def night(project):
    return project.cli("run", "--no-report").stdout


@pytest.mark.parametrize(
    ("past", "now", "wall", "found"),
    [
        ([{"launches": 21}], {"launches": 22}, False, ("launches: 21 → 22",)),
        ([{"launches": 22}], {"launches": 21}, False, ()),
        ([{"launches": n} for n in (20, 24, 21, 25, 20)], {"launches": 24}, False, ()),
        ([{"python_calls": 125}], {"python_calls": 151}, True, ("Python calls: 125 → 151",)),
        ([{"python_calls": 125}], {"python_calls": 151}, False, ()),
        ([{"python_calls": 125}], {"python_calls": 127}, True, ()),
        ([{}], {"synchronisations": 1}, True, ()),
        ([{"bytes_to_host": 0}], {"bytes_to_host": 4}, True, ("bytes copied to the host: 0 → 4",)),
    ],
)
def test_a_count_must_rise_beyond_its_history_by_enough_to_matter(past, now, wall, found):
    *past, now = (Counts(totals=each, kernels={}) for each in (*past, now))
    assert rises(past, now, 0.005, wall, time_us=100) == found


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"big": 100, "small": 2}, ("small: 1 µs → 2 µs",)),
        ({"big": 100, "small": 1.2}, ()),
        ({"big": 101, "small": 1}, ()),
        ({"other": 100, "small": 1}, ("other: not run → 100 µs",)),
    ],
)
def test_so_must_the_time_of_a_kernel(now, found):
    past = [Counts(totals={}, kernels={"big": big, "small": 1}) for big in (99, 101, 100, 98, 100)]
    assert rises(past, Counts(totals={}, kernels=now), 0.005, False, time_us=101) == found


def test_a_kernel_that_cannot_move_a_series_by_its_threshold_is_no_suspect_of_it(project):
    for time in (40, 50):
        project.commit(add=timed(1000, kernels=kernels(sum=time)))
        printed = night(project)
    assert "suspect" not in printed
    project.commit(add=timed(1000, kernels=kernels(sum=100)))
    assert "1 suspect not reproduced" in night(project)


def test_among_several_cases_the_counts_are_those_of_the_one_that_is_named(project):
    project.commit(add=timed(10, launches=3), mul=timed(20, launches=7))
    night(project)
    project.commit(add=timed(15, launches=4), mul=timed(40, launches=9))
    night(project)
    assert "Each call of mul does more: launches: 7 → 9.\n" in body(project.emails()[0])


def test_a_count_finds_on_the_first_night_what_noise_hides(project):
    project.commit(add=timed(10, launches=3, kernels=kernels(sum=4)))
    # Nights get faster, so that none is a suspect, and differ by more than the change to come.
    for time in (16, 14, 12.5, 11):
        project.weather(add=[timed(time, launches=3, kernels=kernels(sum=4))])
        night(project)
    project.commit("Innocent")
    guilty = project.commit(add=timed(10.5, launches=4, kernels=kernels(sum=4, copy=0.5)))
    project.commit("Innocent too")
    night(project)
    [email] = project.emails()
    assert f"add slower (+5.0%), caused by {guilty[:10]}" in email["Subject"]
    assert "Each call does more: launches: 3 → 4; copy: not run → 0.5 µs." in body(email)
    query = "SELECT name, time_us FROM kernels WHERE commit_sha = (SELECT commit_sha FROM latest"
    assert project.sql(f"{query} WHERE launches = 4) ORDER BY name") == [("copy", 0.5), ("sum", 4)]

    # A lucky run does not end it while the count stays up.
    project.weather(add=[timed(9, launches=4)] * 3)
    for _ in range(3):
        night(project)
    assert project.sql("SELECT state FROM incidents WHERE kind = 'slower'") == [("open",)]


def test_a_count_alone_sends_no_email(project):
    for launches in (3, 5):
        project.commit(add=timed(10, launches=launches))
        printed = night(project)
    assert "1 suspect not reproduced" in printed
    assert not project.emails()


@pytest.mark.parametrize(("clock", "emails"), [("device", 1), ("wall", 0)])
def test_one_percent_counts_on_the_device_clock(project, clock, emails):
    for time in (100, 101):
        project.commit(add=timed(time, clock=clock))
        night(project)
    assert len(project.emails()) == emails


def test_compile_time_has_a_floor_and_a_threshold_of_its_own(project):
    for compile_us in (1e3, 2e5, 2.8e5):
        project.commit(add=timed(10, compile_us=compile_us))
        night(project)
    assert not project.emails()
    guilty = project.commit(add=timed(10, compile_us=2.8e6))
    night(project)
    [email] = project.emails()
    assert f"add slower to compile (10.0x), caused by {guilty[:10]}" in email["Subject"]


def test_the_new_device_clock_starts_a_series_and_raises_no_alert(project):
    wrong = {"clock": "device", "status": "incorrect", "reason": "it is wrong"}
    project.commit(add=timed(1000, clock="device", version="v"), mul=wrong | {"version": "v"})
    night(project)
    assert len(project.emails()) == 1
    # The upgrade changes what every commit gives, so it comes as weather.
    new = {
        "add": timed(2000, clock="device", version="v+busy"),
        "mul": wrong | {"version": "v+busy"},
    }
    project.weather(**{case: [result] * 20 for case, result in new.items()})
    project.commit()
    night(project)
    assert len(project.emails()) == 1
    assert project.sql("SELECT state FROM incidents") == [("open",)]
    query = "SELECT case_version, median_us FROM case_history('add')"
    assert project.sql(query) == [("v", 1000), ("v+busy", 2000)]


@pytest.mark.slow
def test_a_backfill_reruns_an_improvement_before_a_suspect_from_a_count(project):
    start = project.commit(add=timed(10, launches=3), mul=timed(20))
    project.commit(add=timed(10, launches=4))
    project.commit(mul=timed(10))
    logged = project.shell("backfill", f"{start}..main", "--no-report").stderr
    assert "add (default, wall) does more: launches: 3 → 4" in logged
    assert logged.index("mul (default, wall): confirmed") < logged.rindex("add (default, wall): no")


def test_a_backfill_keeps_a_count_whose_rise_in_time_looks_like_noise_in_hindsight(project):
    start = project.commit(add=timed(10, launches=3), **dict.fromkeys("xyz", timed(10)))
    for _ in range(7):
        project.commit()
    guilty = project.commit(add=timed(11, launches=4))
    # The other series show that this machine is noisier than `add` has looked so far.
    project.weather_since(
        start,
        add=[timed(10 + n % 2 / 10, launches=3) for n in range(8)],
        **dict.fromkeys("xyz", tuple(timed(10 + n % 2 * 10) for n in range(9))),
    )
    printed = project.cli("backfill", f"{start}..main", "--no-report").stdout
    assert f"add slower (+10.0%), caused by {guilty[:10]}" in printed


def test_a_spike_in_the_last_run_does_not_hide_a_count_that_rose_just_before(project):
    start = project.commit(add=timed(10, launches=3))
    project.commit()
    guilty = project.commit(add=timed(11, launches=4))
    project.commit()
    project.weather_since(
        start, add=[timed(t, launches=n) for t, n in ((10, 3), (10, 3), (10, 4), (20, 4))]
    )
    printed = project.cli("backfill", f"{start}..main", "--no-report").stdout
    assert f"add slower (+10.0%), caused by {guilty[:10]}" in printed


@pytest.mark.parametrize("last", [3, 4])
def test_a_slowdown_that_only_a_count_shows_is_fixed_once_the_count_is_back(project, last):
    start = project.commit(add=timed(10, launches=3))
    guilty = project.commit(add=timed(11, launches=4))
    project.commit(add=timed(10, launches=3) if last == 3 else timed(11, launches=4))
    project.weather_since(start, add=[timed(12, launches=n) for n in (3, 4, last)])
    printed = project.cli("backfill", f"{start}..main", "--no-report").stdout
    [line] = (each for each in printed.splitlines() if f"caused by {guilty[:10]}" in each)
    assert line.startswith("Fixed since: add slower" if last == 3 else "add slower")


@pytest.mark.slow
def test_a_backfill_lists_improvements_and_what_was_fixed(project):
    start = project.commit(add=timed(10), mul=timed(20))
    project.commit()
    faster, broken, mended = (
        project.commit(**c) for c in ({"add": timed(9)}, {"mul": "incorrect"}, {"mul": timed(20)})
    )
    slower, back = project.commit(mul=timed(30)), project.commit(mul=timed(20))
    project.commit()
    for _ in range(2):  # the second finds every commit measured
        printed = project.cli("backfill", f"{start}..main", "--no-report").stdout.splitlines()
        assert sorted(line.partition("  [")[0] for line in printed[1:]) == [
            f"Fixed since: mul incorrect, caused by {broken[:10]}. It is over at {mended[:10]}",
            f"Fixed since: mul slower (1.5×), caused by {slower[:10]}. It is over at {back[:10]}",
            f"Improved: add faster (-10.0%), caused by {faster[:10]}",
        ]
    night(project)
    assert not project.emails()
