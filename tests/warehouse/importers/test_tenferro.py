import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imported import check_every_truncation, check_saved_on_windows, columns, read, seeded, times
from nightbench.home import Home
from nightbench.warehouse.importers.tenferro import cases as tenferro_cases
from nightbench.warehouse.importers.tenferro import report as tenferro_report
from nightbench.warehouse.importers.tenferro import run as tenferro_run
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.parsing.source import BadFile, Options, Source
from nightbench.warehouse.store import reading

SHA = "ab" * 20
METADATA = f"""target_profile: nvidia-gpu
suite_id: gpu/nn
timestamp: '2026-01-02T03:04:05Z'
tenferro_rs:
  commit: {SHA}
cuda:
  device_name: Card 9
collection:
  expected_cases: 2
"""
NN = f"""# gpu/nn: CUDA public API benchmark

Measured cells: **2**. Unsupported cells: **2**, including **1** verified.

Values are median (IQR) **µs per operation**.

| Case | pytorch-cuda | jax-cuda |
| --- | ---: | ---: |
| a_f32 | 1.500 (0.250) | unsupported |
| b_f32 | unsupported | 20.000 (2.000) |

## Sampling

| Case | Backend | Ops/sample | Samples | Median batch ms | Verification error/tolerance |
| --- | --- | --- | --- | --- | --- |
| a_f32 | pytorch-cuda | 8 | 15 | 2.000 | 1.000e-03 |
| b_f32 | jax-cuda | 8 | 15 | 2.000 | 0.25 |
| a_f32 | jax-cuda | — | — | — | CUDA implementation checked numerically only |
| b_f32 | pytorch-cuda | — | — | — | No such call |

## Run metadata

```yaml
{METADATA}```
"""


def listed(suite, table):
    return f"""# GPU Benchmark Results

- Suite: `gpu/{suite}`
- Timestamp: `2026-01-02T03:04:05+00:00`
- tenferro-rs commit: `{SHA}`
- Name: `Card 9`

Median time is reported in milliseconds.

{table}
"""


DENSE = listed(
    "dense",
    """| Problem | tenferro-rs CUDA trace | CUTLASS | JAX CUDA |
|---|---:|---:|---:|
| qr_64 | verification failed | not configured | 12.125 |

## gpu/dense / svd

| Problem | cuSOLVER |
|---|---:|
| svd_64 | oom |""",
)
PERMUTATION = listed(
    "permutation",
    """| pattern | label | tenferro-rs CUDA to_contiguous (ms) | memcpy D2D (ms) |
|---|---|---:|---:|
| `flip_2d` | 2D -> rank 2 | **2.000 (1.500 / 2.250)** | - |""",
)
LINALG = listed(
    "linalg_jvp_vjp",
    """| suite | benchmark | dtype | shape | JAX CUDA |
|---|---|---:|---|---:|
| small | `lu_jvp` | f64 | `4x4,rhs=1` | 1.000 ± 0.125 |""",
)
BATCHES = listed(
    "einsum",
    """| Problem | tenferro-rs CUDA trace (deferred batch throughput) | JAX CUDA JIT | PyTorch (cuBLASLt preferred) |
|---|---:|---:|---:|
| [dot_8](../notes/einsum.md#dot_8) | 0.007 | 0.250 | n/a |

## Sampling

| Problem | Backend | Ops/sample | Raw batch ms | Setup and precision |
| --- | --- | ---: | --- | --- |
| dot_8 | tenferro-cuda-trace-deferred-batch | 256 | 1.792, 1.856, 1.92 | set-up is not timed |
| dot_8 | jax-cuda | 4 | 1, 1, 1.5 | set-up is not timed |

## Output retention bounds

| Problem | Backend | Bytes/output | Ops/sample |
|---|---|---:|---:|
| dot_8 | jax-cuda | 4096 | 1 |""",  # noqa: E501
)
ROUTES = listed(
    "linalg_ad_latency",
    """| suite | benchmark | dtype | shape | tenferro-rs CUDA eager, per call, incl. AD prepare | JAX CUDA JIT |
|---|---|---:|---|---:|---:|
| small | [`lu_jvp`](ad.md#lu) | f64 | `4x4` | unsupported | 1.000 ± 0.125 |

## Sampling and unsupported routes

| Case | Backend | Ops/sample | Samples | Scope / reason |
| --- | --- | ---: | ---: | --- |
| linalg_ad_small_lu_jvp_f64_4 | jax-cuda | 8 | 7 | steady_state |""",  # noqa: E501
)
COPY_RATIOS = (
    NN.replace("batch ms |", "batch ms | Bytes/op | Copy ratio |")
    .replace("| 2.000 |", "| 2.000 | 64 | unavailable |")
    .replace("| — | — | — |", "| — | — | — | 64 | unavailable |")
)
ONE_IN_A_ROW = f"""# GPU Performance-Issue Workloads

- Suite: `gpu/perf_issues`
- Name: `Card 9`
- Model: `A CPU`

```yaml
timestamp: '2026-01-02T03:04:05Z'
tenferro_rs:
  commit: {SHA}
```

| Case ID | Backend | Threads | Median batch ms | Median ns/op | IQR ns | Status |
|---|---|---:|---:|---:|---:|---|
| qr_n2 | tenferro-cuda | 1 | 9.0 | 4500.0 | 250.0 | NOISY |
| qr_n4 | pytorch-cuda | 1 | — | — | — | unsupported |
"""
REPORTS = {
    NN: [
        ("a_f32", "pytorch-cuda", "ok", 1.5, 0.25),
        ("a_f32", "jax-cuda", "verified_only", None, None),
        ("b_f32", "pytorch-cuda", "unsupported", None, None),
        ("b_f32", "jax-cuda", "ok", 20, 2),
    ],
    DENSE: [
        ("qr_64", "tenferro-cuda-trace", "incorrect", None, None),
        ("qr_64", "cutlass", "unsupported", None, None),
        ("qr_64", "jax-cuda-jit", "ok", 12125, None),
        ("svd_64", "cusolver", "error", None, None),
    ],
    PERMUTATION: [("flip_2d", "tenferro-cuda-to-contiguous", "ok", 2000, 750)],
    LINALG: [("linalg_ad_small_lu_jvp_f64_4", "jax-cuda", "ok", 1000, 125)],
}
LATER_REPORTS = {
    BATCHES: [
        ("dot_8", "tenferro-cuda-trace-deferred-batch", "ok", 7.25),
        ("dot_8", "jax-cuda-jit", "ok", 250),
        ("dot_8", "cublaslt", "error", None),
    ],
    ROUTES: [
        ("linalg_ad_small_lu_jvp_f64_4", "tenferro-cuda-eager", "unsupported", None),
        ("linalg_ad_small_lu_jvp_f64_4", "jax-cuda", "ok", 1000),
    ],
    COPY_RATIOS: [each[:4] for each in REPORTS[NN]],
}
each_report = pytest.mark.parametrize("report", REPORTS, ids=["nn", "dense", "permutation", "ad"])


def copied(markdown, gap):
    markdown = re.sub(r"\[(`?\w+`?)\]\(\S+\)", r"\1", markdown)
    text = re.sub(r"(?m)^\|[-|: ]+$|^```.*|^(#+|-|\|) | \|$|\*\*|`", "", markdown)
    return text.replace(" | ", gap).rstrip()


def backend_line(batch_ms, calls):
    timing = {"operations_per_sample": calls, "batch_ms": batch_ms}
    line = {"schema_version": 1, "case_id": "a", "backend": "jax-cuda", "status": "ok"}
    return json.dumps(line | {"timing": timing, "verification": {"max_error_over_tolerance": 0.5}})


def record_line(case, ms, suite="gpu/nn"):
    notes = json.dumps({"sampling": {"operations_per_sample": 4, "batch_ms": [ms]}})
    line = {"backend": "jax-cuda", "execution": {"notes": notes}, "problem_id": case}
    return json.dumps(line | {"status": "ok", "suite_id": suite, "timing": {"median_ms": ms}})


SUMMARY = json.dumps(
    {
        "target_profile": "nvidia-gpu",
        "suite_id": "gpu/nn",
        "tenferro_commit": SHA,
        "hardware": {"gpu": "Card 9"},
        "unit": "ms",
        "rows": [
            {"case": "a", "backend": "jax-cuda", "status": "ok", "median": 2, "iqr": 1},
            {"case": "b", "backend": "jax-cuda", "status": "unsupported", "verified": True},
        ],
    },
    indent=1,
)


@each_report
def test_a_report_reads_the_same_however_it_was_saved(tmp_path, report):
    path = tmp_path / "20260102_1234567.md"
    [run], rows = read(tenferro_report, path, report)
    assert (run.device, run.commit_sha, run.measured_at.day) == ("Card 9", SHA, 2)
    assert "no raw run" in run.note
    assert columns(rows, "case_name", "backend", "status", "value", "iqr_us") == REPORTS[report]
    for text in [copied(report, " "), copied(report, "\t"), report.replace("\n", "\n\n")]:
        assert read(tenferro_report, path, text) == ([run], rows)
    check_saved_on_windows(tenferro_report, path, report)


@pytest.mark.parametrize("report", LATER_REPORTS, ids=["batches", "routes", "copy ratios"])
def test_links_headings_and_sampling_tables_give_the_raw_records_names(tmp_path, report):
    path = tmp_path / "report.txt"
    runs, rows = read(tenferro_report, path, report)
    assert columns(rows, "case_name", "backend", "status", "value") == LATER_REPORTS[report]
    for gap in " \t":
        assert read(tenferro_report, path, copied(report, gap)) == (runs, rows)


def test_raw_batches_are_samples_only_if_they_agree_with_the_table(tmp_path):
    _, rows = read(tenferro_report, tmp_path / "a.md", BATCHES.replace("| 4 |", "| 8 |"))
    assert columns(rows[:2], "value", "samples_us") == [(7.25, [7, 7.25, 7.5]), (250, None)]


def test_a_table_of_no_known_layout_is_named(tmp_path):
    (tmp_path / "a.md").write_text(DENSE + "\n| Regime | Share |\n|---|---|\n| qr_64 | 0.500 |\n")
    source = Source(tmp_path / "a.md", Options())
    assert len(tenferro_report.read(source).rows) == len(REPORTS[DENSE])
    assert source.notes == ["The table at line 20 is in no known layout, and was not read."]


@pytest.mark.parametrize(
    ("kind", "suite", "device", "case"),
    [
        ("gpu", "perf_issues", "Card 9", "qr_n2"),
        ("cpu", "cpu/perf_issues", "A CPU", "qr_n2[threads=1]"),
    ],
)
def test_a_report_with_one_result_in_each_row(tmp_path, kind, suite, device, case):
    [run], rows = read(tenferro_cases, tmp_path / "a.md", ONE_IN_A_ROW.replace("gpu/", f"{kind}/"))
    assert (run.suite, run.device, run.commit_sha) == (suite, device, SHA)
    assert columns(rows, "case_name", "value", "iqr_us")[0] == (case, 4.5, 0.25)
    assert columns(rows, "backend", "status")[1] == ("pytorch-cuda", "unsupported")


def test_a_report_and_its_summary_are_one_run(tmp_path):
    row = {"case": "qr_n2", "backend": "tenferro-cuda", "status": "ok", "median": 4500.25}
    same = {"suite_id": "gpu/perf_issues", "timestamp": "2026-01-02T03:04:05+00:00"}
    summary = json.loads(SUMMARY) | same | {"unit": "ns/op", "rows": [row]}
    (folder := tmp_path / "gpu").mkdir()
    (folder / "perf_issues.md").write_text(ONE_IN_A_ROW, encoding="utf-8")
    (folder / "perf_issues.summary.json").write_text(json.dumps(summary))
    home = Home(tmp_path / "home")
    assert [each.added for each in import_paths(home, [folder], Options())] == [2, 0]
    with reading(home) as db:
        assert db.execute("SELECT max(value) FROM results").fetchall() == [(4.50025,)]


@each_report
@pytest.mark.parametrize("as_text", [False, True])
def test_a_cut_report_is_refused_or_has_only_true_values(tmp_path, report, as_text):
    path = tmp_path / "page.txt"
    content = (copied(report, " ") if as_text else report).encode()
    true = {(case, backend, value) for case, backend, _, value, _ in REPORTS[report]}
    for size in range(len(content)):
        path.write_bytes(content[:size])
        try:
            batch = tenferro_report.read(Source(path, Options()))
        except BadFile:
            continue
        assert set(columns(batch.rows.to_pylist(), "case_name", "backend", "value")) <= true
        assert (batch.runs[0].device, batch.runs[0].commit_sha) in {
            ("Card 9", SHA),
            ("unknown", None),
        }


@seeded
@given(st.lists(times, min_size=1, max_size=5), st.integers(1, 4096))
def test_a_backends_batches_are_divided_by_their_size(tmp_path, batch_ms, calls):
    _, [row] = read(tenferro_run, tmp_path / "jax-cuda.jsonl", backend_line(batch_ms, calls))
    assert [us * calls / 1e3 for us in row["samples_us"]] == pytest.approx(batch_ms)


@seeded
@given(times, st.sampled_from([("nn", "jax-cuda"), ("dense", "jax-cuda-jit")]))
def test_records_are_already_per_call(tmp_path, ms, names):
    [run], [row] = read(tenferro_run, tmp_path / "x.jsonl", record_line("a", ms, f"gpu/{names[0]}"))
    assert (run.suite, row["backend"]) == names
    assert (row["value"], row["samples_us"]) == (ms * 1e3, [ms * 1e3])


def test_summary(tmp_path):
    [run], rows = read(tenferro_run, tmp_path / "summary.json", SUMMARY)
    assert (run.suite, run.device, run.commit_sha) == ("nn", "Card 9", SHA)
    assert columns(rows, "status", "value") == [("ok", 2000), ("verified_only", None)]
    check_saved_on_windows(tenferro_run, tmp_path / "summary.json", SUMMARY)
    check_every_truncation(tenferro_run, tmp_path / "summary.json", SUMMARY)


def test_a_cut_line_is_refused_by_its_number(tmp_path):
    with pytest.raises(BadFile, match=r"line 3, .* cut short"):
        read(tenferro_run, tmp_path / "x.jsonl", record_line("a", 1) + '\r\n\r\n{"backend": "j')


def test_a_folder_is_one_run_in_its_richest_form(tmp_path):
    folder, home = tmp_path / "run", Home(tmp_path / "home")
    folder.mkdir()
    for name, text in {
        "run.yaml": METADATA,
        "jax-cuda.jsonl": backend_line([8], 4),
        "records.jsonl": record_line("a", 2) + "\n" + record_line("b", 3),
        "summary.json": SUMMARY,
        "report.md": NN,
    }.items():
        (folder / name).write_text(text, encoding="utf-8")
    import_paths(home, [folder], Options())
    query = "SELECT case_name, median_us, error_ratio, device FROM results ORDER BY 1"
    with reading(home) as db:
        assert db.execute(query).fetchall() == [
            ("a", 2000, 0.5, "Card 9"),
            ("b", 3000, None, "Card 9"),
        ]
        assert db.execute("SELECT commit_sha FROM runs").fetchall() == [(SHA,)]
