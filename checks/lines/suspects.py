"""The order in which to try a diff's edits. It changes what a search costs, and not its answer."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath

from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.planning.touching import KERNEL_NAME
from nightbench.records.comparison import PROSE
from nightbench.records.explanations import Explanation
from nightbench.records.findings import Finding
from nightbench.records.testing import file_of, is_test_file

# A function or a kernel is suspected if it has gained this share of the change.
LEAST_SHARE = 0.1


class Rank(IntEnum):
    POINTED_AT = 0
    MAY_RUN = 1
    NEVER_RUNS = 2


@dataclass(frozen=True)
class Suspects:
    """What a finding's profiles and its traceback point at."""

    lines: Collection[tuple[str, int]] = ()
    functions: Collection[str] = ()
    # The changed files that the case ran, if that is known, and the file of a test.
    ran: Collection[str] = ()
    test_file: str = ""

    @classmethod
    def of(cls, finding: Finding) -> "Suspects":
        found = finding.explanation or Explanation()
        least = LEAST_SHARE * ((found.after or 0) - (found.before or 0))
        stacks = (each for each in found.stacks if each.after_us - each.before_us > least)
        kernels = (each.after for each in found.kernels if each.after and each.added_us > least)
        places = re.findall(r"([\w./-]+\.\w+):(\d+)", finding.failure.detail)
        places += [(each.path, each.line) for each in found.statements]
        return cls(
            lines={(path, int(line) - 1) for path, line in places},
            functions={
                *(f.partition(" (")[0].rpartition(".")[2] for each in stacks for f in each.frames),
                *(name[1] for each in kernels if (name := KERNEL_NAME.search(each.name))),
            },
            ran={each.path for each in found.files if each.profiled},
            test_file=file_of(finding.series.case) if finding.series.is_test else "",
        )

    def rank(self, diff: Diff, edit: Edit) -> Rank:
        path, (old, new), (removed, added) = edit.path, diff.files[edit.path], diff.lines(edit)
        code = [*(old.code[n] for n in removed), *(new.code[n] for n in added)]
        is_other_test = is_test_file(PurePosixPath(path)) and path != self.test_file
        is_idle = self.ran and path.endswith(".py") and path not in self.ran
        is_comment = code and not "".join(code).strip()
        if any((path, n) in self.lines for n in added):
            return Rank.POINTED_AT
        if is_comment or path.lower().endswith(PROSE) or (is_other_test and path not in self.ran):
            return Rank.NEVER_RUNS
        headers = "".join(new.headers(edit.new.start)) if new.is_code and self.functions else ""
        if any(name in self.functions for name in re.findall(r"(\w+)\s*\(", headers)):
            return Rank.POINTED_AT
        return Rank.NEVER_RUNS if is_idle else Rank.MAY_RUN
