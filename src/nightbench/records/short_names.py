"""Gives a script's cases the names that people see, and keeps them through edits of the script."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

from nightbench.records.names import VARIABLES, WORD, Parts, parts_of, short_title, ways_to_say
from nightbench.records.params import PARAMS, numbered, param_text
from nightbench.records.private import is_secret, without_secrets

# Recorded names are shown as they are, unless one with their title is longer than this.
MAX_PLAIN = 60
# A value of this form says what it is without its key.
_SPEAKS = re.compile(r"(?!(True|False|None)$)[A-Za-z][\w .+-]*")
LABELS = ("sub_label", "description")


@dataclass(frozen=True)
class Recorded:
    name: str
    parts: Parts
    # The script's own names in the callable's text, which may change while the case stays the same.
    variables: frozenset[str]

    @classmethod
    def of(cls, name: str, details: Mapping[str, Any]) -> Self:
        """From a result's `details`, since a very long name is cut."""
        parts = parts_of(name)
        given = {k: param_text(v) for k, v in details.get(PARAMS, {}).items()} or parts.params
        params = {k: v for k, v in given.items() if not is_secret(k, v) and without_secrets(v) == v}
        return cls(name, parts._replace(params=params), frozenset(details.get(VARIABLES, ())))

    @cached_property
    def words(self) -> list[str]:
        """What it calls and with which values, in order, without the names of variables."""
        texts = self.parts.text, *self.parts.params.values()
        return [w for text in texts for w in WORD.findall(text) if w not in self.variables]


def with_new_cases(
    known: Mapping[str, str],
    present: Sequence[Recorded],
    gone: Sequence[Sequence[Recorded]] = (),
    passed_over: Collection[str] = (),
) -> dict[str, str]:
    """The `known` names, by recorded name, with one for each of the cases that are `present`.

    `gone` are those that ran before and no longer do, by the night of their last run, latest first.
    `passed_over` are the recorded names of neighbours that were not measured.
    """
    names = dict(known)
    owners = {each.name: each.name for each in present if known.get(each.name) == each.name}
    for each in (each for each in present if each.name in known):
        if owners.setdefault(known[each.name], each.name) != each.name:
            del names[each.name]  # It was taken for the other's new form, and now runs beside it.
    if not (new := [each for each in present if each.name not in names]):
        return names
    measured = {each.name for each in present}
    beside = [Recorded.of(name, {}) for name in dict.fromkeys(passed_over) if name not in measured]
    short, moved, unmeasured = _short_names([*present, *beside]), {}, {e.name for e in beside}
    # The earlier night may have passed over the same neighbours, or not.
    for earlier, company in product(gone, [[], beside] if beside else [[]]):
        free = [e for e in earlier if names[e.name] not in owners and e.name not in unmeasured]
        pairs = _renamed(free, [each for each in (*new, *company) if each.name not in names])
        for old, now in (pair for pair in pairs if pair[1].name in measured):
            names[now.name] = name = names[old.name]
            owners[name] = now.name
            if name in known:  # A recorded name shows the script as it is now.
                moved[name] = short[now.name]
    taken = set(names.values())
    moved = {old: name for old, name in moved.items() if name not in taken}
    names = {recorded: moved.get(name, name) for recorded, name in names.items()}
    taken |= {*moved.values()}
    others = {names.get(each.name): each for group in (*gone, present) for each in group}
    for each in (each for each in new if each.name not in names):
        options = _longer_and_longer(short[each.name], each, others.get(short[each.name]))
        names[each.name] = next((name for name in options if name not in taken), each.name)
        taken.add(names[each.name])
    return names


def _longer_and_longer(short: str, case: Recorded, owner: Recorded | None) -> Iterator[str]:
    """If another case owns its short name, it adds a parameter, first one in which they differ."""
    yield short
    name = short.removesuffix(f" #{case.parts.number}")
    start = f"{name[:-1]}," if name.endswith("]") else f"{name}["
    theirs = {*owner.parts.params.values()} if owner else set()
    for key, value in sorted(case.parts.params.items(), key=lambda pair: pair[1] in theirs):
        yield numbered(f"{start}{key}={value}]", case.parts.number)


def _short_names(cases: Sequence[Recorded]) -> dict[str, str]:
    names: dict[str, str] = {}
    for title, group in _grouped(cases, lambda each: each.parts.title).items():
        if all(len(e.name) <= MAX_PLAIN and without_secrets(e.name) == e.name for e in group):
            names |= {each.name: each.name for each in group}
            continue
        calls = _call_labels(group)
        keys = _telling_keys(group, calls)
        for each, call in zip(group, calls, strict=True):
            given = ((k, each.parts.params[k]) for k in keys if k in each.parts.params)
            items = [
                call,
                *(v if k in LABELS or _SPEAKS.fullmatch(v) else f"{k}={v}" for k, v in given),
            ]
            listed = ",".join(filter(None, items))
            name = short_title(title) + (f"[{listed}]" if listed else "")
            names[each.name] = numbered(name, each.parts.number)
    return names


def _call_labels(group: Sequence[Recorded]) -> list[str]:
    """What each one calls. Nothing if a word among the parameters, such as a mode, says as much."""
    texts = [each.parts.text for each in group]
    columns = ([each.parts.params.get(key, "") for each in group] for key in _keys(group))
    words = [column for column in columns if all(map(_SPEAKS.fullmatch, column))]
    if any(_determines([column], texts) for column in [[""] * len(group), *words]):
        return [""] * len(group)
    forms = zip(*map(ways_to_say, texts), strict=True)
    return next(list(each) for each in forms if _determines([each], texts))


def _telling_keys(group: Sequence[Recorded], calls: Sequence[str]) -> list[str]:
    """The parameters that the others leave open. A later one often follows from an earlier one."""
    columns = {key: [each.parts.params.get(key, "") for each in group] for key in _keys(group)}
    for key in reversed(list(columns)):
        others = [calls, *(column for other, column in columns.items() if other != key)]
        if _determines(others, columns[key]):
            del columns[key]
    return list(columns)


def _keys(group: Sequence[Recorded]) -> list[str]:
    return list(dict.fromkeys(key for each in group for key in each.parts.params))


def _determines(columns: Sequence[Sequence[str]], column: Sequence[str]) -> bool:
    return len({*zip(*columns, strict=True)}) == len({*zip(*columns, column, strict=True)})


def _renamed(
    gone: Sequence[Recorded], new: Sequence[Recorded]
) -> Iterator[tuple[Recorded, Recorded]]:
    """Pairs that differ only in the names of variables, or in a constant that one of them lacks."""
    olds, news = _by_what_tells(gone), _by_what_tells(new)
    for key in (key for key in news if key in olds):
        pairs = [(old, now) for old in olds[key] for now in news[key] if _is_alike(old, now)]
        counts = Counter(each.name for pair in pairs for each in pair)
        yield from (pair for pair in pairs if all(counts[each.name] == 1 for each in pair))


def _by_what_tells(cases: Sequence[Recorded]) -> dict[Hashable, list[Recorded]]:
    keys = {
        title: _telling_keys(group, _call_labels(group))
        for title, group in _grouped(cases, lambda each: each.parts.title).items()
    }

    def told(each: Recorded) -> Hashable:
        title, _, params, number = each.parts
        return title, number, *(params.get(key) for key in keys[title])

    return _grouped(cases, told)


def _is_alike(old: Recorded, now: Recorded) -> bool:
    fewer, more = sorted((old.words, now.words), key=len)
    left = iter(more)
    return all(word in left for word in fewer)


def _grouped(
    cases: Iterable[Recorded], key: Callable[[Recorded], Any]
) -> dict[Any, list[Recorded]]:
    groups = defaultdict(list)
    for each in cases:
        groups[key(each)].append(each)
    return groups
