"""The files of sglang's bench_serving and of llama-bench."""

import csv
import io
import json

import pytest

from nightbench.warehouse.importers import read_file
from nightbench.warehouse.parsing.source import BadFile, Options, Source

SERVING = {
    "backend": "sglang", "dataset_name": "random", "request_rate": float("inf"),
    "max_concurrency": 8, "sharegpt_output_len": None, "random_input_len": 64,
    "random_output_len": 16, "server_info": {"model_path": "org/small", "tp_size": 2},
    "completed": 3, "request_throughput": 4.5, "p99_ttft_ms": 20.0, "std_ttft_ms": 1.0,
    "median_itl_ms": 0,
}  # fmt: skip
PARAMS = "[model=org/small,dataset=random,max_concurrency=8,input_tokens=64,output_tokens=16]"
ROW = {
    "build_commit": "0a1b2c3", "cpu_info": "A CPU", "model_type": "llama 1B F16", "n_threads": 2,
    "n_batch": 64, "n_prompt": 32, "n_gen": 0, "test_time": "2026-05-01T02:00:00Z", "avg_ts": 50.0,
}  # fmt: skip
ROWS = [ROW, ROW | {"n_threads": 4, "n_prompt": 0, "n_gen": 8, "avg_ts": 9.0}]


def read(tmp_path, text):
    (path := tmp_path / "results").write_text(text)
    return read_file(Source(path, Options()))


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader(), writer.writerows(rows)
    return text.getvalue()


def test_each_line_of_sglangs_is_a_run(tmp_path):
    name, batch = read(tmp_path, f"{json.dumps(SERVING)}\n" * 2)
    assert (name, len(batch.runs)) == ("sglang", 2)
    assert batch.runs[0].environment == {"backend": "sglang", "tp_size": "2"}
    found = {(r.case.removesuffix(PARAMS), r.value, r.bigger_is_better) for r in batch.results()}
    assert found == {
        ("request_throughput", 4.5, True), ("p99_ttft", 20_000, False), ("completed", 3, True),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("more", "reason"),
    [({"errors": ["", "reset"]}, "1 of 2 requests failed"), ({"completed": 0}, "every request")],
)
def test_sglangs_failed_requests_are_a_failure(tmp_path, more, reason):
    first, *others = read(tmp_path, json.dumps(SERVING | more))[1].results()
    assert (first.status, reason in first.reason) == ("error", True)
    assert all(each.tainted for each in others)


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS, indent=2), "\n".join(map(json.dumps, ROWS)), as_csv(ROWS)]
)
def test_llama_benchs_formats_agree(tmp_path, text):
    name, batch = read(tmp_path, text)
    assert (name, batch.runs[0].commit_sha) == ("llama-bench", "0a1b2c3")
    assert batch.runs[0].environment == {"n_batch": "64", "cpu": "A CPU"}
    assert [(r.case, r.value, r.unit) for r in batch.results()] == [
        ("pp32[model=llama 1B F16,n_threads=2]", 50, "tokens/s"),
        ("tg8[model=llama 1B F16,n_threads=4]", 9, "tokens/s"),
    ]
    with pytest.raises(BadFile):
        read(tmp_path, text[:-12])
