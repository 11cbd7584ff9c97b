"""How guilty lines are shown in an alert."""

import pytest

from nightbench.records.lines import MAX_PLACE_LINES, Place
from nightbench.report.lines import excerpt


def shown(removed, added):
    lines = {"removed": tuple(removed[:MAX_PLACE_LINES]), "added": tuple(added[:MAX_PLACE_LINES])}
    return excerpt([Place(repository="main", path="a.py", line=1, **lines)])


@pytest.mark.parametrize("count", [2, 60])
def test_a_new_block_is_shown_without_the_lines_that_it_indents(count):
    body = [f"step({n})" for n in range(count)]
    assert shown(body, ["with guard():", *(f"    {each}" for each in body)]) == ["+ with guard():"]


def test_a_change_of_indentation_alone_is_shown():
    assert shown(["total += 1"], ["    total += 1"]) == ["- total += 1", "+     total += 1"]
