"""What every table of the config has in common: its kinds of value, and its errors."""

import difflib
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic_core import ErrorDetails

# Names become folder names and Airflow ids.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
# Durations are capped at about 30 years, so that timers do not overflow.
_Capped = AfterValidator(lambda seconds: min(seconds, 1e9))
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), _Capped]
Budget = Annotated[float, Field(ge=0, allow_inf_nan=False), _Capped]
Change = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False),
    BeforeValidator(lambda v: float(v[:-1]) / 100 if isinstance(v, str) and v[-1:] == "%" else v),
]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Strings = Annotated[tuple[str, ...], OneOrMany]
Dtype = Literal["f32", "f64", "f16", "bf16"]
Web = Annotated[str, Field(pattern=r"^https?://\S+$")]
Address = Annotated[str, Field(pattern=r"^[^@\r\n]+@[^@\s]+$")]


def field_name(key: str) -> str:
    """A key may be written in any case, and with - for _."""
    return key.lower().replace("-", "_")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known: dict[str, Any] = {}
        for key, value in given.items():
            name = field_name(key)
            if name in known:
                raise ValueError(f"{name!r} is given twice")
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = f"did you mean {close[0]!r}?" if close else ", ".join(cls.model_fields)
                raise ValueError(f"unknown key {key!r} ({hint if close else 'known: ' + hint})")
            known[name] = value
        return known


def describe(problem: ErrorDetails) -> str:
    """A validation error as `place: cause`, without the value, which may be a secret."""
    place = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_pattern_mismatch":
        is_name = NAME_PATTERN in cause
        cause = "use up to 64 letters, digits, - and _" if is_name else "is not well formed"
    return f"{place}: {cause}" if place else cause
