"""Finds a repository's benchmark and training scripts, and proposes settings for each."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from shlex import join

from nightbench.harness.existing.timing_styles import (
    CLOCKS,
    TRAINING,
    helpers_in,
    parsed,
    printed_metrics,
)
from nightbench.tasks.execution.commit_files import CommitFiles

TIMERS = (
    r"do_bench|perf_report|torch\.utils\.benchmark|from torch\.utils import .*benchmark"
    r"|timeit\.(timeit|repeat|Timer)\(|from timeit import .*(timeit|repeat|Timer)"
    r"|cupyx\.profiler(\.| import .*)benchmark|benchmarker\.benchmark"
)
PLACED = re.compile(r"bench|perf|speed|tutorial", re.IGNORECASE)
# Signs that a program needs files which a commit does not hold.
DATA = re.compile(
    r"download|(load|create|get|build)_dataset|tfds|tensorflow_datasets|ImageFolder|memmap|read_csv"
    r"|(np|torch)\.load\(|\bdatasets(\.\w+\(| import)|from_pretrained|Dataset\(\w*(path|root)"
)
# Of the training runs, and of the scripts that no known timer times. Each may take minutes.
MAX_PROGRAMS = 3
# A batch that was chosen for a GPU would take hours on a CPU.
CPU_BATCH = 4

ARGUMENTS, NEEDS_DATA = "the arguments that it requires", "its data, with a path to it"
TOO_MANY = f"only {MAX_PROGRAMS} of a kind are proposed"
NO_TIMER = "nothing in them seems to time or to train"


@dataclass(frozen=True, kw_only=True)
class Found:
    """One suite."""

    name: str
    settings: Mapping[str, object]
    # What a person must add before it can run.
    lacks: str = ""


class Scripts:
    def __init__(self, tree: CommitFiles, library: Collection[str], has_gpu: bool) -> None:
        """`library` has the top-level names of what the scripts may measure."""
        self._tree, self._library, self._has_gpu = tree, library, has_gpu
        self._module = cache(lambda file: parsed(tree.text(file)))
        self._timing = tree.matching(TIMERS, "*.py")
        self._clocked, self._training = (tree.matching(e, "*.py") for e in (CLOCKS, TRAINING))
        self._helpers = [(f, name) for f in self._clocked for name in helpers_in(self._module(f))]
        self.suites: list[Found] = []
        self.left_out = defaultdict[str, list[str]](list)
        self._counts = defaultdict[tuple[object, bool], int](int)
        for file in self._candidates():
            if _is_program(self._module(file)):
                self._add(file)

    def _candidates(self) -> list[PurePosixPath]:
        """Those that are likelier to be the project's main benchmarks come first."""
        calls = "|".join(sorted({rf"\b{name}\(" for _, name in self._helpers}))
        calling = self._tree.matching(calls, "*.py") if calls else ()
        placed = (f for f in self._tree.files if f.suffix == ".py" and PLACED.search(str(f)))
        return sorted(
            {*placed, *self._training, *calling},
            key=lambda file: (len(file.parts) > 1, not PLACED.search(str(file)), str(file)),
        )

    def _add(self, file: PurePosixPath) -> None:
        text, beside = self._tree.text(file), self._imported_beside(file)
        is_placed, is_test = PLACED.search(str(file)), file.match("test_*")
        timers = list(self._timers_of(file))
        if is_placed and not is_test and {file, *beside} & {*self._timing}:
            self.suites.append(self._found(file, "script", timers=timers))
        elif timers and (is_test or file not in self._training):
            self._propose(file, self._found(file, "script", timers=timers))
        elif is_test or file.stem.endswith("_test"):
            return
        elif {file, *beside} & {*self._training}:
            self._propose(file, self._found(file, "program"))
        elif is_placed and re.search(CLOCKS, text):
            metrics = printed_metrics(self._module(file))
            self._propose(file, self._found(file, "program", metrics=metrics))
        elif "bench" in file.name:
            self.left_out[NO_TIMER].append(str(file))

    def _propose(self, file: PurePosixPath, found: Found) -> None:
        self._counts[key := (found.settings["kind"], bool(found.lacks))] += 1
        if self._counts[key] <= MAX_PROGRAMS:
            self.suites.append(found)
        else:
            self.left_out[f"each needs {found.lacks}" if found.lacks else TOO_MANY].append(
                str(file)
            )

    def _found(self, file: PurePosixPath, kind: str, **given: object) -> Found:
        module, files = self._module(file), [file, *self._imported_beside(file)]
        command = join(["python", str(file), *(() if self._has_gpu else _for_a_cpu(module))])
        settings = {"kind": kind, "command": command} | {k: v for k, v in given.items() if v}
        imported = {name for each in files for name in _imported(self._module(each))}
        if kind == "script" and imported.isdisjoint(self._library):  # It holds what it measures.
            settings["pin"] = False
        is_known = not {*files}.isdisjoint(self._timing)
        needs_data = not is_known and any(DATA.search(self._tree.text(each)) for each in files)
        lacks = ARGUMENTS if _requires_arguments(module) else NEEDS_DATA * needs_data
        return Found(name=file.stem.removeprefix("test_"), settings=settings, lacks=lacks)

    def _imported_beside(self, file: PurePosixPath) -> list[PurePosixPath]:
        imported = {*_imported(self._module(file))}
        beside = (each for each in self._tree.files if each.parent == file.parent)
        return [each for each in beside if each.suffix == ".py" and each.stem in imported]

    def _timers_of(self, file: PurePosixPath) -> Iterator[str]:
        """The project's helpers that it calls when it runs."""
        module = self._module(file)
        imported = {*_imported(module)}
        calls = (each.func for each in ast.walk(module) if isinstance(each, ast.Call))
        called = {getattr(each, "id", None) or getattr(each, "attr", None) for each in calls}
        for home, name in self._helpers:
            packages = [each for each in home.parents if each in self._tree.packages]
            parts = home.with_suffix("").relative_to(
                packages[-1].parent if packages else home.parent
            )
            is_in_reach = parts.parts[0] in imported and (packages or home.parent == file.parent)
            if name in called and home == file:
                yield f"{file.stem}:{name}"
            elif name in called and is_in_reach and {name, home.stem} & imported:
                yield f"{'.'.join(parts.parts).removesuffix('.__init__')}:{name}"


def _options(module: ast.Module) -> Iterator[tuple[str, object]]:
    """Each of argparse's options, by its last name, with its default."""
    for call in (each for each in ast.walk(module) if isinstance(each, ast.Call)):
        names = [each.value for each in call.args if isinstance(each, ast.Constant)]
        default = next((each.value for each in call.keywords if each.arg == "default"), None)
        if names and getattr(call.func, "attr", "") == "add_argument":
            yield max(map(str, names), key=len), getattr(default, "value", None)


def _for_a_cpu(module: ast.Module) -> list[str]:
    options = dict(_options(module))
    if not str(options.get("--device")).startswith("cuda"):
        return []
    sizes = {name: options.get(name) for name in ("--batch-size", "--batch_size")}
    large = (name for name, size in sizes.items() if isinstance(size, int) and size > CPU_BATCH)
    return ["--device=cpu", *(f"{name}={CPU_BATCH}" for name in large)]


def _imported(module: ast.Module) -> Iterator[str]:
    """Each part of each imported name."""
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            yield from (part for name in names for part in name.split("."))


def _is_program(module: ast.Module) -> bool:
    """Whether running the file does more than define things."""
    for statement in module.body:
        text = (
            "" if isinstance(statement, ast.FunctionDef | ast.ClassDef) else ast.unparse(statement)
        )
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        runs = isinstance(statement, ast.For) or "__main__" in text or "do_bench(" in text
        if runs or (is_call and not text.startswith(("sys.", "os.", "warnings.", "torch."))):
            return True
    return False


def _requires_arguments(module: ast.Module) -> bool:
    calls = (ast.unparse(node) for node in ast.walk(module) if isinstance(node, ast.Call))
    required = r"[\w.]+\.add_argument\(('\w(?!.*nargs='[?*]')|.*required=True)"
    return any(re.match(required, call) for call in calls)
