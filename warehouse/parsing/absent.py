"""What people and programs write where they have no number."""

import math
import re
from typing import Annotated

from pydantic import BeforeValidator

# The field does not apply, or a spreadsheet's formula failed.
PLACEHOLDER = re.compile(r"#?n/a|n\.a\.|[-\N{EN DASH}\N{EM DASH}]+|#[a-z/0]+[!?]", re.IGNORECASE)
# These may also be names, so they mean something only in a number's place.
NO_RESULT = re.compile(
    r"na|null|none|nil|\?+|tbd|oom|fail(ed)?|error|timeout|skip(ped)?|unsupported", re.IGNORECASE
)


def is_absent(text: str) -> bool:
    return not text or bool(PLACEHOLDER.fullmatch(text) or NO_RESULT.fullmatch(text))


def _nan_if_absent(value: object) -> object:
    return math.nan if isinstance(value, str) and is_absent(value.strip()) else value


# A measurement in JSON. An "n/a" makes its own result an error, and the file still loads.
Number = Annotated[float, BeforeValidator(_nan_if_absent)]
