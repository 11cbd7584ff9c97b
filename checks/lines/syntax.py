"""Where statements begin, in Python and in the languages that end them with `;` or `}`."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

PYTHON = (".py", ".pyi")
BRACED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".cuh", ".hip", ".rs")
_STRING = r'"(?:\\.|[^"\\\n])*"'
_NOT_PYTHON = re.compile(
    rf"""#[^\n]*|\"\"\".*?\"\"\"|'''.*?'''|{_STRING}|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
# A quote that begins no single character is one of Rust's lifetimes.
_NOT_BRACED = re.compile(rf"//[^\n]*|/\*.*?\*/|{_STRING}|'(?:\\.|[^'\\])'", re.DOTALL)


def lines_of(text: str) -> list[str]:
    """With their endings. As for git, only a line feed ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


@dataclass(frozen=True)
class Source:
    """One version of a file. Lines are counted from 0."""

    path: str
    lines: Sequence[str]

    @property
    def is_code(self) -> bool:
        return self.path.endswith((*PYTHON, *BRACED))

    @cached_property
    def code(self) -> Sequence[str]:
        """Its lines without comments and strings."""
        if not self.is_code:
            return self.lines
        pattern = _NOT_PYTHON if self.path.endswith(PYTHON) else _NOT_BRACED
        bare = pattern.sub(lambda found: "\n" * found[0].count("\n"), "".join(self.lines))
        return bare.split("\n")[: len(self.lines)]

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", "\n".join(self.code)))

    def opened(self, lines: range) -> int:
        """How many more brackets they open than close."""
        text = "".join(self.code[n] for n in lines) if self.is_code else ""
        return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))

    @cached_property
    def _module(self) -> ast.Module | None:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse("".join(self.lines).encode(errors="surrogateescape"))
            except (SyntaxError, ValueError, RecursionError):
                return None

    @property
    def is_well_formed(self) -> bool:
        if self.path.endswith(PYTHON):
            return self._module is not None
        return self.is_code and not self.opened(range(len(self.lines)))

    def statements(self, lines: range) -> list[range]:
        """The lines, cut where a statement begins. A block that begins in them stays whole."""
        if self.path.endswith(PYTHON):
            starts = _python_starts(self._module, lines) if self._module else iter(())
        else:
            starts = self._braced_starts(lines)
        cuts = sorted({lines.start, lines.stop, *(self._with_comments(n, lines) for n in starts)})
        return list(map(range, cuts, cuts[1:]))

    def _braced_starts(self, lines: range) -> Iterator[int]:
        depth, has_ended = 0, False
        for n in lines:
            if code := self.code[n].strip():
                if has_ended and not re.match(r"else\b|\.", code):
                    yield n
                depth = max(depth + self.opened(range(n, n + 1)), 0)
                has_ended = not depth and (code.endswith((";", "}")) or code.startswith("#"))

    def _with_comments(self, start: int, lines: range) -> int:
        while start > lines.start and not self.code[start - 1].strip():
            start -= 1
        return start

    def headers(self, line: int) -> Iterator[str]:
        """The lines above it that begin the blocks that it is in, going by their indentation."""
        within = None
        for code in reversed(self.code[: line + 1]):
            text = code.lstrip()
            # A long signature ends, and a block of C may begin, on a line of its own.
            is_start = text.strip() and not text.startswith((")", "{", "}"))
            if is_start and (within is None or len(code) - len(text) < within):
                within = len(code) - len(text)
                yield code


def _python_starts(node: ast.AST, lines: range) -> Iterator[int]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            first = min(each.lineno for each in (child, *getattr(child, "decorator_list", ()))) - 1
            if first in lines:
                yield first
                continue
        if not isinstance(child, ast.expr):
            yield from _python_starts(child, lines)
