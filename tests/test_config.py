import math
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imported import ODD_NUMBERS, ODD_TEXTS, seeded
from nightbench.config import Config, load_config
from nightbench.config.suites import SUITE_KINDS
from nightbench.records import NightbenchError
from nightbench.records.findings import Series
from scenes import CONFIG

SUITE = CONFIG + "[suites.x]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG + "[bild]\n", "unknown key 'bild' (did you mean 'build'?)"),
        (CONFIG + "devise = 'cpu'\n", "workers.local: unknown key 'devise' (did you mean 'device'"),
        (CONFIG + "[alerts]\npassword = 'hunter2'\n", "unknown key 'password' (known: to,"),
        (CONFIG + "[alerts]\nsmtp_host = 'mail'\n", "'to' names nobody"),
        (CONFIG + "[alerts]\nto = 'nobody'\n", "alerts.to.0: is not well formed"),
        (CONFIG + "[build]\ntimeout_s = 0\n", "build.timeout_s: Input should be greater than 0"),
        (CONFIG + "[suites.x]\nkind = 'python'\n", "suites.x: a python suite needs 'path'"),
        (CONFIG + "[suites.x]\nkind = 'nn'\npath = 'a'\n", "'path' does not apply to a nn suite"),
        (SUITE + "path = 'a'", "suites.x.kind: Field required"),
        (SUITE + "knd = 'python'\npath = 'a'", "unknown key 'knd' (did you mean 'kind'?)"),
        (SUITE + "kind = 'pyton'\npath = 'a'", "suites.x.kind: must be one of 'nn', 'python'"),
        (SUITE + "kind = 'python'\npth = 'a'", "unknown key 'pth' (did you mean 'path'?)"),
        (SUITE + "kind = 'command'\ncommand = ''", "suites.x: a command suite needs 'command'"),
        (SUITE + "kind = 'nn'\ndtypes = 'f8'", "suites.x.dtypes.0: Input should be 'f32'"),
        (SUITE + "kind = 'asv'\npath = '../a'", "suites.x: 'path' must be relative"),
        (SUITE + "kind = 'asv'\npath = 'a'\nref = 'b'\npin = false", "and 'pin' is false"),
        (SUITE + "kind = 'asv'\npath = 'a'\nrepository = 'b'", "there is no repository 'b'"),
        (CONFIG + "[suites.x]\nkind = 'nn'\nworkers = 'b'\n", "no worker, model or host 'b'"),
        (CONFIG + "[suites.'../x']\nkind = 'nn'\n", "letters, digits, - and _"),
        (CONFIG + "[schedule]\ntimezone = 'Mars'\n", "unknown time zone 'Mars'"),
        (CONFIG + "[schedule]\ncron = 'nightly'\n", "schedule.cron: give five fields"),
        (CONFIG + "[workers.a]\n[workers.b]\n", "workers a and b share a GPU"),
        (CONFIG + "[workers.a]\ngpu = []\n", "a list of GPUs cannot be empty"),
        (CONFIG + "[workers.a]\ngpu = [0, 0]\n", "two workers called 'a-0'"),
        (CONFIG + "[suites.x]\nkind = 'nn'\nshard = true\n", "give workers.local its 'model'"),
        (CONFIG.replace("[workers", "shard = true\n[workers"), "list its 'cases' by name"),
        (CONFIG + "[storage]\nurl = 's3://me:hunter2@runs'\n", "keep the login in the env"),
        (CONFIG + "[report]\nurl = 'javascript:go()'\n", "report.url: is not well formed"),
        (CONFIG + "[build\n", "is not valid TOML"),
        ("", "project: Field required"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(NightbenchError) as raised:
        load_config(tmp_path / "c.toml")
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_file_as_notepad_saves_it_reads_like_a_clean_one(tmp_path):
    (tmp_path / "clean.toml").write_text(CONFIG)
    typed = CONFIG.replace("device = ", "Device = ").replace('"cpu"', '"CPU"')
    (tmp_path / "saved.toml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "saved.toml") == load_config(tmp_path / "clean.toml")


def test_the_digest_covers_the_keys_of_a_suites_own_kind(project):
    before = project.config.digest
    project.configure(base=CONFIG.replace("python3 -S", "python3"))
    assert project.config.digest != before


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG, encoding="utf-16")
    with pytest.raises(NightbenchError, match="is not UTF-8"):
        load_config(tmp_path / "c.toml")


@pytest.mark.parametrize(
    "url", ["git@github.com:org/lib.git", "https://user:${TOKEN}@github.com/org/lib"]
)
def test_commit_links_follow_from_the_url_without_its_login(project, url):
    project.configure(base=CONFIG.replace('url = "lib"', f'url = "{url}"'))
    assert project.config.commit_link("abc") == "https://github.com/org/lib/commit/abc"


def test_a_rack_is_a_few_lines(project):
    project.configure("""
        [suites.big]
        kind = "nn"
        workers = "h100"
        shard = true
        [workers.one]
        model = "h100"
        host = "rack1"
        gpu = [0, 1]
        [workers.two]
        model = "a100"
        host = "rack1"
        gpu = 2
    """)
    config = project.config
    assert {worker: config.queue_of(worker) for worker in config.workers} == {
        "local": "default",
        "one-0": "h100-rack1",
        "one-1": "h100-rack1",
        "two": "a100-rack1",
    }
    assert len({config.pool_of(each).name for each in config.workers}) == 4
    assert config.workers_of("big") == list(config.shard_of("one-1", "big").among)
    assert config.workers_of("big") == ["one-0", "one-1"]


def test_a_later_override_undoes_an_earlier_one(project):
    project.configure("""
        [[detection.overrides]]
        ignore = true
        [[detection.overrides]]
        cases = "add"
        ignore = false
    """)
    floors = [
        project.config.detection.threshold(Series(case=c, suite="s", device="d"))
        for c in ("add", "mul")
    ]
    assert floors == [0.015, math.inf]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a = " + "[" * 100_000, "32 levels"),
        ("a = " + "{a = " * 100_000, "32 levels"),
        ("a." * 400_000 + "a = 1", "32 levels"),
        ("[" + '"a".' * 100_000 + "a]", "32 levels"),
        ("a = " + "9" * 5000, "100 digits"),
        ("a = 0x" + "f" * 5000, "100 digits"),
        ("a = 18446744073709551615", "64-bit"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=range(8),
)
def test_a_config_beyond_a_limit_is_refused_by_it(tmp_path, text, limit):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(NightbenchError, match=f"limit of (a )?{limit}"):
        load_config(tmp_path / "a.toml")


@pytest.mark.parametrize("quote", ['"', "'", '"' * 3, "'" * 3])
def test_no_limit_counts_what_is_in_a_string_or_a_comment(tmp_path, quote):
    command = "[{." * 50 + "9" * 200
    (tmp_path / "a.toml").write_text(
        f"{CONFIG}[build] # {command}\ncommand = {quote}{command}{quote}"
    )
    assert load_config(tmp_path / "a.toml").build.command == command


TABLES = {"suites": "suites.x", "workers": "workers.x", "repositories": "repositories.x"}
KEYS = sorted(
    {
        f"{TABLES.get(table, table)}.{key}"
        for table, field in Config.model_json_schema()["properties"].items()
        for name in re.findall(r"\$defs/(\w+)", str(field))
        for key in Config.model_json_schema()["$defs"][name].get("properties", ())
    }
)
ODD = [*ODD_TEXTS, *ODD_NUMBERS, "nan", "inf", "true", "[[]]", "{}", "2026-01-01", '"%"', '"nan%"']


@settings(seeded, max_examples=300)
@given(st.sampled_from(KEYS), st.sampled_from(ODD), st.booleans())
def test_any_value_is_taken_or_refused_by_name(tmp_path, key, value, listed):
    table, _, name = key.rpartition(".")
    entry = f"{name} = [{value}]\n" if listed else f"{name} = {value}\n"
    text = CONFIG.replace("[repository]\n", f"[repository]\n{entry}")
    (tmp_path / "a.toml").write_text(
        text if table == "repository" else f"{CONFIG}[{table}]\n{entry}"
    )
    with suppress(NightbenchError):
        assert load_config(tmp_path / "a.toml").model_dump_json()


@settings(seeded, max_examples=200)
@given(st.sampled_from(sorted(SUITE_KINDS)), st.sampled_from(ODD), st.data())
def test_any_value_in_a_suite_is_taken_or_refused_by_name(tmp_path, kind, value, data):
    fields = SUITE_KINDS[kind].model_fields
    table = {key: repr(kind) for key, field in fields.items() if field.is_required()}
    table[data.draw(st.sampled_from(sorted(fields)))] = value
    (tmp_path / "a.toml").write_text(SUITE + "".join(f"{k} = {v}\n" for k, v in table.items()))
    with suppress(NightbenchError):
        assert load_config(tmp_path / "a.toml").model_dump_json()


def test_a_programs_start_up_has_a_higher_threshold_unless_one_is_set(project):
    def thresholds():
        series = (Series(case=c, suite="s", device="d") for c in ("step", "first step"))
        return list(map(project.config.detection.threshold, series))

    assert thresholds() == [0.015, 0.1]
    project.configure("[detection]\nmin_change = 0.02")
    assert thresholds() == [0.02, 0.02]
