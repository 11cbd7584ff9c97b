"""`compare --touched-first`, when the diff changes a file that no case is known to run."""

import pytest

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.tasks.commands import compare
from nightbench.tasks.execution.paired_runs import Sampler


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("file", "has_time", "status"),
    [
        ("constants.py", False, 3),
        ("kernel.cu", False, 3),
        ("README.md", False, 0),
        ("constants.py", True, 0),
    ],
)
def test_it_does_not_pass_if_a_case_that_was_left_out_may_run_that_file(
    project, monkeypatch, file, has_time, status
):
    sample = Sampler.sample

    def only_touched_cases(sampler, *arguments):
        if not (has_time or sampler.runner.config.suites["ops"].cases == ("add",)):
            raise OutOfTime
        return sample(sampler, *arguments)

    monkeypatch.setattr(Sampler, "sample", only_touched_cases)
    monkeypatch.setattr(compare, "files_by_case", lambda *_: {"add": ["a.py"], "mul": ["m.py"]})
    project.repository.commit({"a.py": "", file: ""})
    result = project.cli("compare", project.first, "main", "--touched-first")
    assert result.exit_code == status
    assert ("Cases: mul\n" in result.stdout) == (not has_time)
    assert status == 0 or file in result.stdout
