"""A fingerprint follows the code that a call runs, and nothing else about its source."""

import ctypes
import itertools
import runpy
import subprocess
from pathlib import Path

import pytest

from nightbench.harness.devices import device_named, machine_code
from nightbench.harness.devices.cuda import cupti
from nightbench.harness.frameworks import triton_launches
from nightbench.harness.measuring import fingerprinting
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.results import Kernel, Result
from triton_stand_in import DRIVER, compile_without_a_gpu

ON_THE_HOST = """
def scaled(x):
    return x * 2 if "a" in {"a", "b", "c"} else x

def renamed(x):  # with a comment

    return x * 2 if "a" in {"c", "b", "a"} else x

def other(x):
    return x * 3 if "a" in {"a", "b", "c"} else x

for name, function in dict(a=scaled, b=renamed, c=other).items():
    globals()[name] = case(name=name, inputs=lambda rng: [rng.random(8)], **on_numpy)(function)
"""


def test_the_hosts_part_follows_the_bytecode(run_cases):
    a, b, c = (Fingerprint.of(result) for result in run_cases(ON_THE_HOST).values())
    assert a == b == Fingerprint(host=a.host)
    assert "" != a.host != c.host


@pytest.mark.slow
def test_the_hosts_part_is_the_same_in_every_process_and_unknown_beside_a_compiler(run_cases):
    first, second = (Fingerprint.of(run_cases(ON_THE_HOST)["a"]) for _ in range(2))
    assert first == second
    assert Fingerprint.of(run_cases("import jax\n" + ON_THE_HOST)["a"]) == Fingerprint()


@pytest.mark.parametrize("given", ["text", {"gpu": 1, "host": [], "held_us": "x"}, {"held_us": -1}])
def test_what_else_a_suite_calls_a_fingerprint_is_none(given):
    assert Fingerprint.of(Result(case="a", details={"fingerprint": given})) == Fingerprint()


@pytest.mark.slow
def test_a_library_is_known_by_its_code(tmp_path):
    def built(name, source):
        (tmp_path / f"{name}.c").write_text(source)
        command = ["cc", "-g", "-shared", "-o", f"{name}.so", f"{name}.c"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return machine_code.of_library(tmp_path / f"{name}.so")

    source = "int f(int x) { return x + 2; }"
    assert built("a", source) == built("b", "\n\n" + source) != built("c", source.replace("2", "3"))
    ctypes.CDLL(str(tmp_path / "a.so"))
    assert tmp_path / "a.so" in machine_code.loaded_libraries()


@pytest.mark.slow
def test_a_cubin_of_nvrtcs_is_known_without_its_line_numbers():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

    def code(source):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"k.cu", 0, [], [])
        nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-lineinfo"])
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return machine_code.of_cubin(bytes(cubin))

    source = "__constant__ int c[2] = {5, 6}; __global__ void k(int* x) { *x = c[*x] * 7; }"
    assert code(source) == code("// a comment\n" + source.replace("x", "y"))
    assert len({code(source), code(source.replace("7", "9")), code(source.replace("6", "4"))}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("symbol", "is_known"),
    [
        (b"_ZN2at6native29vectorized_elementwise_kernel", False),  # only the start of a name
        (b"nvjet_sm90_tst_128x64_64x8_1x2_h_bz_NNT", True),
        (b"_Z18compiled_by_nvrtcPf", False),
        (b"softmax", False),
        (None, True),
    ],
)
def test_a_kernel_that_triton_did_not_compile_is_known_only_by_its_library(symbol, is_known):
    torch = pytest.importorskip("torch")
    if not torch.backends.cuda.is_built():
        pytest.skip("torch has no CUDA build")
    if not symbol:
        with machine_code.mapped(Path(torch.__file__).parent / "lib/libtorch_cuda.so") as image:
            [strings] = [each for each in machine_code.sections(image) if each.name == ".rodata"]
            start = image.find(b"_ZN2at6native29vectorized_elementwise_kernel", strings.start)
            symbol = image[start : image.find(b"\0", start)]
    cupti.tracer().symbols[name := cupti.demangled(symbol)].add(symbol)
    traced = {"kernels": [Kernel(name=name), Kernel(name="Memset")]}
    assert bool(fingerprinting.of_gpu(device_named("cuda"), traced, [])) == is_known


KERNEL = """
import torch, triton, triton.language as tl

def timer(call, quantiles):
    call()
    return [abs(seen[-1] - PREFERRED)] * 3

PREFERRED, seen = 128, []
configs = [triton.Config(dict(BLOCK=n)) for n in (128, 256)]

@triton.autotune(configs, key=["n"], do_bench=timer)
@triton.heuristics(dict(EVEN=lambda given: seen.append(given["BLOCK"]) or True))
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + place, 2 * tl.load(x + place, place < n), place < n)

def launch(x):
    double[lambda meta: (4096 // meta["BLOCK"],)](x, out := torch.empty_like(x), 1024)
    return out
"""
HARMLESS = {
    "a comment": ("    place =", "    # A comment.\n    place ="),
    "a renamed variable": ("place", "offsets"),
    "another choice": ("= 128, []", "= 256, []"),
}
CHANGES = {
    "a constant": ("2 * tl.load", "3 * tl.load"),
    "an argument": (", 1024)", ", 512)"),
    "the grid": ("4096 //", "8192 //"),
    "a candidate that is not chosen": ("(128, 256)", "(128, 512)"),
    "the code of such a candidate": ("2 * tl.load", "(2 if BLOCK == 128 else 3) * tl.load"),
    "the key": ('key=["n"]', "key=[]"),
}


@pytest.fixture
def launches_of(tmp_path, monkeypatch, request):
    import torch

    compile_without_a_gpu(monkeypatch, tmp_path, getattr(request, "param", 90))
    paths = (tmp_path / f"kernel{n}.py" for n in itertools.count())

    def launches_of(old="", new=""):
        assert old in KERNEL
        (path := next(paths)).write_text(KERNEL.replace(old, new))
        launch, x = runpy.run_path(str(path))["launch"], torch.ones(1024)
        launch(x)
        return triton_launches.launched_by(lambda: lambda: launch(x))

    return launches_of


def of_gpu(launches, count=1):
    traced = {"kernels": [Kernel(name="double", launches=count)]}
    return fingerprinting.of_gpu(device_named("cuda"), traced, launches)


@pytest.mark.slow
@pytest.mark.parametrize("launches_of", [80, 90, 100], indirect=True)
def test_a_triton_kernel_is_known_by_its_candidates_machine_code(launches_of):
    first = of_gpu(launches_of())
    assert first
    found = {name: of_gpu(launches_of(*edit)) for name, edit in (HARMLESS | CHANGES).items()}
    assert [name for name, each in found.items() if each == first] == list(HARMLESS)
    assert all(found.values())


@pytest.mark.slow
def test_what_cannot_be_read_of_triton_is_unknown(launches_of, monkeypatch):
    assert not of_gpu(launches_of(), count=2)  # One of them was launched in some other way.
    [hooked] = launches_of("dict(BLOCK=n))", "dict(BLOCK=n), pre_hook=len)")
    assert (bool(hooked.digest), hooked.tuning) == (True, None)
    monkeypatch.setattr(machine_code, "_MAGIC", b"another format")
    assert not of_gpu(launches_of())


WITHOUT_A_GPU = DRIVER + 'os.environ["NOTES"] = os.devnull'
ITS_CASE = """
@case(inputs=lambda rng: [rng.random(1024, "float32")], backends=["pytorch"])
def op(x):
    launch(x)
"""


@pytest.mark.parametrize(
    ("device", "clock"),
    [
        pytest.param("cpu", "wall", marks=pytest.mark.slow),
        pytest.param("cuda", "device", marks=pytest.mark.gpu),
    ],
)
def test_a_paired_process_also_times_the_first_candidate(run_cases, device, clock):
    def measured(edit, **settings):
        source = WITHOUT_A_GPU * (device == "cpu") + KERNEL.replace(*edit) + ITS_CASE
        return Fingerprint.of(run_cases(source, device=device, clocks=(clock,), **settings)["op"])

    a, b = measured(HARMLESS["a comment"]), measured(HARMLESS["another choice"], is_paired=True)
    assert (a.gpu, a.host, a.candidates) == (b.gpu, b.host, b.candidates)
    assert (bool(a.gpu), bool(a.host), bool(a.candidates)) == (device == "cuda", True, True)
    assert (a.choice != b.choice, a.held_us, bool(b.held_us)) == (True, None, True)


@pytest.mark.slow
def test_an_autotuner_is_held_at_its_first_candidate_and_then_let_go(launches_of):
    [launch] = launches_of(*HARMLESS["another choice"])
    choices = launch.tuning.tuner.cache
    with triton_launches.held([launch.tuning]):
        assert [each.kwargs for each in choices.values()] == [{"BLOCK": 128}]
    assert [each.kwargs for each in choices.values()] == [{"BLOCK": 256}]


OF_LIBRARIES = """
import torch

square = dict(inputs=lambda rng: [rng.random((512, 512), "float32")], backends=["pytorch"])
by_nvrtc = torch.cuda.jiterator._create_jit_fn("template <typename T> T f(T x) { return -x; }")
by_inductor = torch.compile(lambda x: x.sin() + 1)

@case(**square)
def softmax(x):
    return x.softmax(-1)

@case(**square)
def softmax_of_less(x):
    return x[:256].softmax(-1)

@case(**square)
def product(x):
    return x.bfloat16() @ x.bfloat16()

@case(**square)
def unknown_to_all(x):
    return by_nvrtc(x)

@case(**square)
def unknown_to_triton(x):
    return by_inductor(x)
"""


@pytest.mark.gpu
def test_the_kernels_of_libraries_are_known_and_no_others(run_cases):
    first, second = (
        {name: Fingerprint.of(result).gpu for name, result in results.items()}
        for results in (run_cases(OF_LIBRARIES, device="cuda", clocks=("device",)) for _ in "ab")
    )
    assert first == second
    assert {name for name, gpu in first.items() if gpu} == {"softmax", "softmax_of_less", "product"}
    assert first["softmax"] != first["softmax_of_less"]
