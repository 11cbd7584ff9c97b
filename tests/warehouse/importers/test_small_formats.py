"""pyperf, hyperfine, Criterion.rs, Bencher, vLLM and tenferro's CPU results."""

import json

import pytest

from imported import columns
from nightbench.warehouse.importers import read_file
from nightbench.warehouse.parsing.source import BadFile, Options, Source

PYPERF = {
    "benchmarks": [
        {
            "metadata": {"name": "sort"},
            "runs": [{"warmups": [[1, 9]]}, {"values": [1e-6, 2e-6, 9e-6]}],
        },
        {"metadata": {"name": "rss", "unit": "byte"}, "runs": [{"values": [4096]}]},
    ],
    "metadata": {"cpu_model_name": "A CPU", "commit_id": "abc1234", "unit": "second"},
    "version": "1.0",
}
HYPERFINE = {
    "results": [
        {"command": "zip", "mean": 9, "times": [1, 2, 9], "parameters": {"level": "1"}},
        {"command": "zip", "mean": 1, "exit_codes": [0, None], "parameters": {"level": "9"}},
    ]
}
BENCHER_0 = {
    "parse": {"latency": {"value": 1500}, "Throughput": {"value": 4}, "hops": {"value": 3}}
}
BENCHER_1 = {
    "parse": [{"parameters": {"n": 8}, "measures": {"latency": {"p99": 9, "median": 2000}}}]
}
SERVE = {
    **{"date": "20260301-020000", "model_id": "m", "num_prompts": 10, "request_rate": "inf"},
    **{"completed": 10, "total_input_tokens": 9000, "total_output_tokens": 1150},
    **{"request_goodput": None, "output_throughput": 50, "median_ttft_ms": 3, "std_ttft_ms": 1},
}
SERVED = "[model_id=m,num_prompts=10,request_rate=inf,input_tokens=1024,output_tokens=128]"
CARGO = {
    **{"reason": "benchmark-complete", "id": "fib/20", "unit": "ns"},
    **{"iteration_count": [1, 2, 4], "measured_values": [1000, 4000, 36000]},
}
EXAMPLES = [
    ("pyperf", PYPERF, [("sort", 2, "us"), ("rss", 4096, "byte")]),
    ("hyperfine", HYPERFINE, [("zip[level=1]", 2e6, "us"), ("zip[level=9]", None, "us")]),
    (
        "bencher",
        BENCHER_0,
        [("parse", 1.5, "us"), ("parse throughput", 250_000, "us"), ("parse hops", 3, "hops")],
    ),
    ("bencher", BENCHER_1, [("parse[n=8]", 2, "us")]),
    (
        "vllm",
        SERVE,
        [(f"output_throughput{SERVED}", 50, "tokens/s"), (f"median_ttft{SERVED}", 3000, "us")],
    ),
    ("vllm", {"avg_latency": 4, "latencies": [1, 2, 9]}, [("latency[test=llama]", 2e6, "us")]),
    ("criterion", CARGO, [("fib/20", 2, "us")]),
]
REPORT = """# CPU Benchmark Results
- Suite: `cpu/einsum`
- Timestamp: `20260301_020000`
- tenferro-rs commit: `abc1234`
- Model: `A CPU`
## Threads: 4
#### Strategy: greedy
| Instance | tenferro-rs trace mode (ms) | JAX Python (ms) |
|---|---:|---:|
| chain | **1.500 ± 0.100** | - |
"""


def read(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    name, batch = read_file(Source(path, Options()))
    return name, batch.runs, batch.rows.to_pylist()


@pytest.mark.parametrize(("name", "content", "expected"), EXAMPLES)
def test_a_file_is_recognised_and_read_however_it_was_saved(tmp_path, name, content, expected):
    path, text = tmp_path / "llama-20260301.json", json.dumps(content)
    found = read(path, text)
    assert (found[0], columns(found[2], "case_name", "value", "unit")) == (name, expected)
    indented = text if name == "criterion" else json.dumps(content, indent=2)
    assert read(path, "\ufeff" + f"{indented}\n".replace("\n", "\r\n")) == found
    with pytest.raises(BadFile, match=r"line 1.*is cut short"):
        read(path, text[:-1])


def test_what_a_file_says_of_its_run(tmp_path):
    _, [run], _ = read(tmp_path / "a.json", json.dumps(PYPERF))
    assert (run.device, run.commit_sha) == ("A CPU", "abc1234")
    _, runs, _ = read(tmp_path / "a.json", f"{json.dumps(SERVE)}\n{json.dumps(SERVE)}")
    assert [each.measured_at.hour for each in runs] == [2, 2]


def test_a_failed_request_is_an_error_in_a_series_that_whole_runs_have(tmp_path):
    whole = SERVE | {"request_throughput": 2}
    rows = read(tmp_path / "a.json", json.dumps(whole | {"completed": 9}))[2]
    assert columns(rows, "status", "tainted", "reason") == [
        ("error", False, "crash: 1 of 10 requests failed"),
        *[("ok", True, "1 of 10 requests failed")] * 2,
    ]
    series = columns(read(tmp_path / "a.json", json.dumps(whole))[2], "case_name", "unit")
    assert sorted(columns(rows, "case_name", "unit")) == sorted(series)


@pytest.mark.parametrize(
    "content",
    [
        {"results": [{"command": "a", "mean": "n/a"}, {"command": "b", "mean": 1}]},
        {"a": {"latency": {"value": "N/A"}}, "b": {"latency": {"value": 1}}},
        {"benchmarks": [{"name": "a", "real_time": "-"}, {"name": "b", "real_time": 1}]},
        {
            "benchmarks": [
                {"fullname": "a", "stats": {"median": "n/a"}},
                {"fullname": "b", "stats": {"median": 1}},
            ]
        },
        SERVE | {"output_throughput": "n/a"},
    ],
)
def test_a_word_in_a_numbers_place_spoils_one_result(tmp_path, content):
    rows = read(tmp_path / "a.json", json.dumps(content))[2]
    assert [row["status"] for row in rows] == ["error", "ok"]


def test_criterions_folder_gives_only_its_newest_samples(tmp_path):
    samples = json.dumps({"sampling_mode": "Flat", "iters": [2, 2, 2], "times": [2e3, 4e3, 9e3]})
    assert read(tmp_path / "fib/20/base/sample.json", samples)[2] == []
    new = tmp_path / "fib/20/new"
    new.mkdir()
    (new / "benchmark.json").write_text('{"full_id": "fib/20", "value_str": "20"}')
    rows = read(new / "sample.json", samples)[2]
    assert columns(rows, "case_name", "value", "details") == [
        ("fib/20", 2, '{"params": {"input": 20}}')
    ]


def test_tenferros_cpu_report_and_run(tmp_path):
    _, [run], rows = read(tmp_path / "einsum.md", REPORT)
    assert (run.suite, run.device, run.commit_sha) == ("cpu/einsum", "A CPU", "abc1234")
    name = "chain[strategy=greedy,threads=4]"
    assert columns(rows, "case_name", "backend", "value", "iqr_us") == [
        (name, "tenferro-trace", 1500, 100)
    ]
    with pytest.raises(BadFile, match="line 10"):
        read(tmp_path / "einsum.md", REPORT[:-6])

    _, _, rows = read(tmp_path / "einsum.md", REPORT.replace("| - |", "| panic |"))
    assert columns(rows, "backend", "status") == [("tenferro-trace", "ok"), ("jax-cpu", "error")]

    header = "suite,benchmark,dtype,threads,shape,backend,median_ms,iqr_ms,status\n"
    table = header + 'small,solve,f64,1,"2x2,rhs=1",jax-cpu,0.0075,0.001,ok\n'
    (tmp_path / "cpu_ops_t1_0.csv").touch()
    assert read(tmp_path / "cpu_ops_report.md", REPORT.replace("einsum", "cpu_ops"))[2] == []
    _, [run], [row] = read(tmp_path / "cpu_ops_t1_0.csv", table)
    assert (run.suite, run.device, row["value"]) == ("cpu/cpu_ops", "A CPU", 7.5)
