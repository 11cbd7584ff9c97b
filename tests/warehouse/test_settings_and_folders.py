"""Results that only their metadata or their folder tells apart, and series of an older release."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from nightbench.home import Home, load, save
from nightbench.tasks.commands.history import rebuild
from nightbench.warehouse.importers import read_file
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.importing.folders import are_alike, name_different_gpus
from nightbench.warehouse.importing.stored import StoredImport
from nightbench.warehouse.parsing.setups import differences, setup_of
from nightbench.warehouse.parsing.source import Options, Source
from nightbench.warehouse.store import writing
from nightbench.warehouse.upgrade.imports import reread_imports
from scenes import rows

SUITES = "SELECT suite, list(value ORDER BY value) FROM results GROUP BY ALL"


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def serve(folder, value, model="m", **metadata):
    run = {"date": f"202603{value:02}-020000", "backend": "vllm", "model_id": model}
    results = {"num_prompts": 10, "completed": 10, "output_throughput": value}
    return write(folder / f"{value:02}.json", run | results | metadata)


def throughput(folder, value, model="m"):
    content = {"elapsed_time": 1, "num_requests": 10, "tokens_per_second": value}
    return write(folder / f"{model}.json", content)


def setup(path):
    name, batch = read_file(Source(path, Options()))
    return setup_of(name, batch.runs[0].environment)


def as_release_2(home, *statements):
    """Make the imports look as that release left them, which kept none of vLLM's settings."""
    for path in home.imports.glob("*.json"):
        save(path, replace(load(path, StoredImport), format_version=2))
    with writing(home) as db:
        for each in ("UPDATE runs SET environment = '{}'", *statements):
            db.execute(each)


@pytest.mark.parametrize(
    ("metadata", "found"),
    [
        ({"tp": "2"}, ["tp 2"]),
        ({"tp": 1}, []),
        ({"tp": None}, ["no tp"]),
        ({"backend": "sglang", "quantization": "fp8"}, ["backend sglang", "quantization fp8"]),
        ({"run_number": 2, "block": 32}, ["block 32"]),
        (
            {
                "version": "0.9",
                "git_commit": "abc",
                "pod_name": "p-7",
            },
            [],
        ),
        ({"hf_token": "not-for-a-name", "header": "hf_" + "x" * 34}, []),
        ({"engine": "0.9.1", "built": "2026-03-01", "source": "4287deb22a"}, []),
        ({"endpoint_type": "vllm", "tokenizer_id": "m", "failed": 0, "new_metric": 1.5}, []),
    ],
)
def test_which_of_vllms_metadata_is_a_setting(tmp_path, metadata, found):
    ours, theirs = serve(tmp_path, 2, **{"tp": "1"} | metadata), serve(tmp_path, 1, tp="1")
    assert differences(setup(ours), setup(theirs)) == found


def test_other_formats_metadata():
    def contradicted(name, ours, theirs):
        return differences(setup_of(name, ours), setup_of(name, theirs))

    context = {"dtype": "f16", "host": "a", "library_version": "v1.9", "git_sha": "a"}
    other = {"dtype": "f32", "host": "b", "library_version": "v1.8", "git_sha": "b"}
    assert contradicted("google-benchmark", context, other) == ["dtype f16"]
    assert contradicted("pyperf", {"python": "3.12.1"}, {"python": "3.11.9"}) == ["python 3.12"]


@pytest.mark.parametrize(
    ("one", "other", "alike", "gpus"),
    [
        ("r/2026-03-01", "r/2026-03-02_0200", True, False),
        ("r/night-1/out", "r/night-2/out", True, False),
        ("r/4287deb22a", "r/9a87deb22b", True, False),
        ("r/triton", "r/aiter", False, False),
        ("r/ada5000", "r/ada6000", False, True),
        ("r/3090", "r/4090", False, True),
        ("r/nvidia-a100/20260301", "r/nvidia-h100/20260301", False, True),
        ("r/a100-old", "r/A100-new", False, False),
    ],
)
def test_what_the_names_of_folders_say(one, other, alike, gpus):
    folders = Path(one), Path(other)
    assert (are_alike(*folders), name_different_gpus(*folders)) == (alike, gpus)


def test_settings_and_folders_that_nothing_orders_stay_apart(home, tmp_path):
    serve(tmp_path / "r/stated", 1, tp="1")
    serve(tmp_path / "r/stated", 2, tp="2")
    throughput(tmp_path / "r/big", 3)
    throughput(tmp_path / "r/small", 4)
    import_paths(home, [tmp_path / "r"], Options())
    assert dict(rows(home, SUITES)) == {"vllm": [1, 3], "vllm [tp 2]": [2], "vllm [small]": [4]}


@pytest.mark.slow
def test_each_folder_goes_on_in_its_suite(home, tmp_path):
    for value, name in enumerate(["b", "c", "d"], 1):
        throughput(tmp_path / "r" / name / "2026-03-01", value)
    import_paths(home, [tmp_path / "r"], Options())
    throughput(tmp_path / "r/a", 4)
    throughput(tmp_path / "r/c/2026-03-01", 5, model="other")
    import_paths(home, [tmp_path / "r"], Options())
    import_paths(home, [throughput(tmp_path / "r/d/2026-03-02", 6)], Options())
    [copy] = import_paths(home, [throughput(tmp_path / "copy", 3)], Options())
    assert copy.added == 0
    expected = {"vllm": [1], "vllm [c]": [2, 5], "vllm [d]": [3, 6], "vllm [a]": [4]}
    assert dict(rows(home, SUITES)) == expected
    rebuild(home)
    assert dict(rows(home, SUITES)) == expected


@pytest.mark.slow
def test_separate_imports_part_by_a_gpus_name_and_else_say_that_they_mixed(home, tmp_path):
    import_paths(home, [serve(tmp_path / "a100", 1), throughput(tmp_path / "old", 2)], Options())
    import_paths(home, [serve(tmp_path / "h100", 3)], Options())
    [mixed] = import_paths(home, [throughput(tmp_path / "new", 4)], Options())
    assert f"same series as {tmp_path / 'old'}" in mixed.notes[0]
    assert dict(rows(home, SUITES)) == {"vllm": [1, 2, 4], "vllm [h100]": [3]}


@pytest.mark.slow
def test_vllm_series_of_an_older_release_go_on(home, tmp_path):
    folder = tmp_path / "r"
    serve(folder, 1, "small", tp="1")
    serve(folder, 2, "large", tp="4")
    import_paths(home, [folder], Options(merge=True))
    as_release_2(home)
    reread_imports(home)
    later = [
        serve(folder, 3, "small", tp="4"),
        serve(folder, 4, "small", tp="1", version="0.9.1"),
        serve(folder, 5, "large", tp="4"),
    ]
    import_paths(home, later, Options())
    assert dict(rows(home, SUITES)) == {"vllm": [1, 2, 4, 5], "vllm [tp 4]": [3]}


@pytest.mark.slow
def test_a_name_that_an_older_release_spelled_otherwise_goes_on(home, tmp_path):
    options = Options(columns=(("case", "op,n"),), unit="us")
    for name, row in {"a": 'a,"1,024",c1,1', "lost": "b,8,c1,5", "b": 'a,"1,024",c2,2'}.items():
        (tmp_path / f"{name}.csv").write_text(f"op,n,commit,value\n{row}\n")
    import_paths(home, [tmp_path / "a.csv", tmp_path / "lost.csv"], options)
    as_release_2(home, "UPDATE series SET recorded_name = replace(recorded_name, '1024', '1,024')")
    (home.imports / "files" / Source(tmp_path / "lost.csv", options).digest).unlink()
    for _ in range(2):
        reread_imports(home)
    import_paths(home, [tmp_path / "b.csv"], options)
    query = "SELECT case_name, list(value ORDER BY value) FROM results GROUP BY ALL ORDER BY ALL"
    assert rows(home, query) == [("a[n=1024]", [1, 2]), ("b[n=8]", [5])]
    assert rows(home, "SELECT count(*) FROM series") == [(2,)]
