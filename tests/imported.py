"""What the tests of the JSON importers have in common."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from nightbench.warehouse.importers.source import BadFile, Options, Source

seeded = settings(
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
times = st.floats(1e-9, 1e6)
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)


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
