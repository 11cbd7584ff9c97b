"""Whether the commits between two have edited a test, and which of them did."""

import ast
import re
from contextlib import suppress
from functools import cache, cached_property

from nightbench.records.runs import Commit
from nightbench.records.testing import file_of, function_of
from nightbench.tasks.execution.mirror import GitError, Mirror


class Edits:
    def __init__(self, mirror: Mirror, good: str, bad: str) -> None:
        self._mirror, self._good, self._bad = mirror, good, bad
        self._module, self._editor = cache(self._module_at), cache(self._editor_of)
        self._commits, self._naming = cache(self._commits_of), cache(self._files_naming)
        self._edited_words = cache(self._edited_words_of)

    def has_changed(self, test: str) -> bool:
        return self.editor(test) is not None

    def editor(self, test: str) -> Commit | None:
        """The last of the commits to change it, or what it shares with its file's other tests."""
        return self._editor(function_of(test)) if self._changed else None

    def _editor_of(self, function: str) -> Commit | None:
        file, *inner = function.split("::")
        if not file.endswith(".py") and not inner:  # Another runner's name has no file.
            files = self._naming(re.findall(r"\w*[^\W\d]\w*|$", file)[-2:][0])
            return next((commit for each in files for commit, _ in self._commits(each)), None)
        if file_of(function) not in self._changed:
            return None

        def differs(old: str, new: str) -> bool:
            return _text_of(self._module(old, file), inner) != _text_of(
                self._module(new, file), inner
            )

        if not differs(self._good, self._bad):
            return None
        return next((c for c, parent in self._commits(file) if differs(parent, c.sha)), None)

    @cached_property
    def _changed(self) -> set[str]:
        with suppress(GitError):  # A new mirror lacks what a force-push dropped.
            return {each.path for each in self._mirror.changed_files(self._good, self._bad)}
        return set()

    def _commits_of(self, file: str) -> list[tuple[Commit, str]]:
        """Those that change it, the latest first, each with its first parent."""
        listing = ("log", "--format=%H %P", self._bad, f"^{self._good}", "--", f":(literal){file}")
        pairs = [
            [*line.split(), self._good][:2] for line in self._mirror.git(*listing).splitlines()
        ]
        commits = self._mirror.commits(sha for sha, _ in pairs)
        return [(commits[sha], parent) for sha, parent in pairs]

    def _files_naming(self, word: str) -> list[str]:
        """The changed files that had it, in or beside a block that has changed."""
        with suppress(GitError):  # which is also how git says that nothing matches
            found = self._mirror.git("grep", "-lzwF", "-e", word, self._good).split("\0")
            files = {each.removeprefix(f"{self._good}:") for each in found} & self._changed
            return [each for each in sorted(files) if word in self._edited_words(each)]
        return []

    def _edited_words_of(self, file: str) -> set[str]:
        options = ("--function-context", "--unified=0", self._good, self._bad)
        lines = self._mirror.git("diff", *options, "--", f":(literal){file}").split("\n")
        return {word for line in lines if line[:2] != "@@" for word in re.findall(r"\w+", line)}

    def _module_at(self, sha: str, file: str) -> ast.Module | str:
        """Its text if that cannot be parsed, which is empty if it does not exist."""
        text = ""
        with suppress(GitError, SyntaxError, ValueError):
            text = self._mirror.git("show", f"{sha}:{file}")
            return ast.parse(text.removeprefix("\ufeff"))
        return text


def _text_of(module: ast.Module | str, inner: list[str]) -> str:
    """The file without its other tests. `inner` has the classes of this one, and its function."""
    if isinstance(module, str):
        return module
    return "\n".join(_kept(module.body, inner) if inner else map(ast.dump, module.body))


def _kept(body: list[ast.stmt], inner: list[str]) -> list[str]:
    found = []
    for node in body:
        if isinstance(node, ast.ClassDef):
            if node.name in inner or not node.name.startswith("Test"):
                found += [*map(ast.dump, [*node.decorator_list, *node.bases]), node.name]
                found += _kept(node.body, inner)
        elif getattr(node, "name", "") in inner or not getattr(node, "name", "").startswith("test"):
            found.append(ast.dump(node))
    return found
