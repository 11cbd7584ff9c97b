"""The rows of tenferro-benchmark's machine-readable files: three JSONL forms, and the summary."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError

from nightbench.records.params import with_params
from nightbench.records.results import UNKNOWN, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.importers.tenferro.metadata import Checkout, Gpu, Metadata
from nightbench.warehouse.importers.tenferro.terms import timed, untimed
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source

Duration = Annotated[FiniteFloat, Field(gt=0)]


class Line(BaseModel):
    suite_id: str = UNKNOWN
    backend: str
    status: str

    def result(self) -> Result:
        raise NotImplementedError


class Verification(BaseModel):
    status: str | None = None
    reason: str | None = None
    max_error_over_tolerance: float | None = None


class Batches(BaseModel):
    operations_per_sample: PositiveInt = 1
    batch_ms: list[Duration] = []


class BackendLine(Line):
    """From `<backend>.jsonl`, where `batch_ms` is the time of a whole batch."""

    case_id: str
    reason: str | None = None
    timing: Batches | None = None
    verification: Verification | None = None
    synchronization: str | None = None

    def result(self) -> Result:
        ratio = self.verification.max_error_over_tolerance if self.verification else None
        blank = Result(case=self.case_id, backend=self.backend, error_ratio=ratio)
        if self.status != "ok":
            return untimed(blank, self.status, self.reason, ratio is not None and ratio <= 1)
        if not self.timing or not self.timing.batch_ms:
            return timed(blank, None, None)
        calls = self.timing.operations_per_sample
        details = {"calls_per_sample": calls, "method": self.synchronization}
        return replace(
            blank,
            samples_us=tuple(ms * 1e3 / calls for ms in self.timing.batch_ms),
            details={key: value for key, value in details.items() if value},
        )


class Notes(BaseModel):
    sampling: Batches


class Execution(BaseModel):
    notes: str | None = None
    unsupported_reason: str | None = None

    def samples_us(self) -> tuple[float, ...]:
        """Some runners keep their samples here as JSON, and others write prose."""
        try:
            notes = Notes.model_validate_json(self.notes or "")
        except ValidationError:
            return ()
        return tuple(ms * 1e3 for ms in notes.sampling.batch_ms)


class Timing(BaseModel):
    median_ms: Number | None = None
    iqr_ms: Number | None = None


class Performance(BaseModel):
    peak_memory_bytes: Annotated[int, Field(ge=0, lt=2**63)] | None = None


class RecordLine(Line):
    """From `records.jsonl`, where `batch_ms` has already been divided by the batch's size."""

    problem_id: str
    timing: Timing = Timing()
    execution: Execution = Execution()
    verification: Verification = Verification()
    performance: Performance = Performance()

    def result(self) -> Result:
        blank = Result(
            case=self.problem_id,
            backend=self.backend,
            samples_us=self.execution.samples_us(),
            peak_memory_bytes=self.performance.peak_memory_bytes,
        )
        if self.status == "ok":
            return timed(blank, self.timing.median_ms, self.timing.iqr_ms)
        reason = self.execution.unsupported_reason or self.verification.reason
        return untimed(blank, self.status, reason, self.verification.status == "passed")


class PatternLine(Line):
    """From the permutation suite, which has runners of its own."""

    pattern_id: str
    median_ms: Number | None = None
    p25_ms: FiniteFloat | None = None
    p75_ms: FiniteFloat | None = None
    notes: str | None = None
    threads: int | None = None  # on a CPU

    def result(self) -> Result:
        case = with_params(self.pattern_id, {"threads": self.threads} if self.threads else {})
        blank = Result(case=case, backend=self.backend)
        if self.status != "ok":
            return untimed(blank, self.status, self.notes)
        iqr = None if self.p25_ms is None or self.p75_ms is None else self.p75_ms - self.p25_ms
        return timed(blank, self.median_ms, iqr)


# By the key that names the case.
FORMS: dict[str, type[Line]] = {
    "case_id": BackendLine,
    "pattern_id": PatternLine,
    "problem_id": RecordLine,
}


def read_lines(source: Source) -> list[Line]:
    lines = []
    for number, text in enumerate(source.text.split("\n"), 1):
        if text.strip():
            content = source.json(dict[str, Any], text, number)
            form = next((form for key, form in FORMS.items() if key in content), RecordLine)
            lines.append(source.validated(form, content, f"line {number}"))
    return lines


def richness(result: Result) -> tuple[bool, ...]:
    return (
        result.error_ratio is not None,
        bool(result.samples_us),
        result.status is Status.VERIFIED_ONLY,
        bool(result.reason),
    )


class Hardware(BaseModel):
    gpu: str | None = None
    cpu: str | None = None


class SummaryRow(BaseModel):
    case: str
    backend: str
    status: str
    median: Number | None = None
    iqr: Number | None = None
    verified: bool | None = None
    reason: str | None = None


class Summary(BaseModel):
    suite_id: str
    timestamp: datetime | None = None
    tenferro_commit: str | None = None
    hardware: Hardware = Hardware()
    unit: Literal["ns", "us", "µs", "ms", "s", "ns/op"]
    rows: list[SummaryRow] = Field(min_length=1)

    def run(self) -> Run:
        return Metadata(
            suite_id=self.suite_id,
            timestamp=self.timestamp,
            tenferro_rs=Checkout(commit=self.tenferro_commit),
            cuda=Gpu(device_name=self.hardware.gpu),
        ).run(self.hardware.cpu)

    def result(self, row: SummaryRow) -> Result:
        blank = Result(case=row.case, backend=row.backend)
        if row.status == "ok":
            return timed(blank, row.median, row.iqr, self.unit)
        return untimed(blank, row.status, row.reason, bool(row.verified))
