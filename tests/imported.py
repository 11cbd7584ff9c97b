"""What the tests of the readers have in common."""

import json

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from nightbench.warehouse.parsing.source import BadFile, Options, Source
from scenes import sha

seeded = settings(
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
times = st.floats(1e-9, 1e6)
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)

# As JSON spells them.
ODD_TEXTS = [
    *map(json.dumps, ["", "caf\udce9", "\ud83d", "a\0b", "a\r\nb", "\x1b[2J'%s{}²", "../" * 200]),
    *map(json.dumps, ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "1e999"]),
    "null",
]
ODD_NUMBERS = [
    *("0", "-1", "1e308", "-1e308", "5e-324", "9e59", "2e-60", "NaN", "Infinity", '"x"'),
    *map(str, [2**63 - 1, 2**64 - 1, 10**400]),
    "9" * 5000,
]


def data_js(path, values, unit="us", titles=("Benchmark",), repository="https://example.com/lib"):
    """The case `a`, with one value a night."""
    entries = [
        {
            "commit": {"id": sha(night)},
            "date": 1_767_225_600_000 + night * 86_400_000,
            "benches": [{"name": "a", "value": value, "unit": unit}],
        }
        for night, value in enumerate(values)
    ]
    content = {"repoUrl": repository, "entries": dict.fromkeys(titles, entries)}
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"window.BENCHMARK_DATA = {json.dumps(content)}")
    return path


def google_json(path, row, **context):
    benchmarks = [{"name": "BM", "time_unit": "us"} | row]
    path.write_text(json.dumps({"context": context, "benchmarks": benchmarks}))
    return path


def read(module, path, text):
    path.write_bytes(text.encode())
    source = Source(path, Options())
    assert module.recognises(source)
    batch = module.read(source)
    return batch.runs, batch.rows.to_pylist()


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def check_saved_on_windows(module, path, text):
    assert "\n" in text
    assert read(module, path, "\ufeff" + text.replace("\n", "\r\n")) == read(module, path, text)


def check_every_truncation(module, path, text):
    """Once known, a file stays known however much more of it there is, and is refused by place."""
    content, known = text.rstrip().encode(), False
    for size in range(len(content)):
        path.write_bytes(content[:size])
        source = Source(path, Options())
        assert module.recognises(source) or not known
        known = module.recognises(source)
        with pytest.raises(BadFile, match=r": (line|byte) \d"):
            module.read(source)
    assert known
