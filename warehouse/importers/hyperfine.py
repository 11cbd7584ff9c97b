"""hyperfine's JSON, from `--export-json`."""

import re
from collections import Counter
from dataclasses import replace

from pydantic import BaseModel, Field

from nightbench.records.params import params_details, parsed_param, with_params
from nightbench.records.results import Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import parse_unit, repeated

NAME = "hyperfine"


class Command(BaseModel):
    command: str  # or the name that it was given
    mean: Number | None
    times: list[Number | None] | None = None
    exit_codes: list[int | None] = []  # None for a signal
    parameters: dict[str, str] = {}


class Report(BaseModel):
    results: list[Command] = Field(min_length=1)


def recognises(source: Source) -> bool:
    return bool(re.match(r'\s*\{\s*"results"\s*:\s*\[\s*\{\s*"command"', source.head))


def read(source: Source) -> Batch:
    commands = source.json(Report).results
    # A parameter may be used only in --prepare, and then the commands look alike.
    counts = Counter(each.command for each in commands)
    return Batch.of([(Run(), [_result(each, counts[each.command] > 1) for each in commands])])


def _result(command: Command, is_repeated: bool) -> Result:
    blank = Result(
        case=with_params(command.command, command.parameters if is_repeated else {}),
        details=params_details({k: parsed_param(v) for k, v in command.parameters.items()}),
    )
    if failures := [code for code in command.exit_codes if code != 0]:
        ending = f"exited with status {failures[0]}" if failures[0] else "was killed"
        return replace(blank, status=Status.ERROR, reason=f"crash: the command {ending}")
    return repeated(blank, command.times or [command.mean], parse_unit("s"))
