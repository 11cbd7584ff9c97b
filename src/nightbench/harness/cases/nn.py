"""The built-in suite: 17 activations and norms, in two precisions and two sizes.

The cases and their names follow the `gpu/nn` suite of tensor4all/tenferro-benchmark.
"""

import inspect
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nightbench.harness.cases.case import Case, Function
from nightbench.harness.values.dtypes import cast
from nightbench.records.job import DTYPES

# Raise it when the inputs or the timed calls change: the old times no longer compare.
VERSION = "1"

EPS = 1e-5
SIDES = (32, 1024)
# Tighter than the defaults, since no reduction here is long.
RTOL = {"f32": 5e-5, "f64": 1e-10}
BACKENDS = ("pytorch", "jax", "jax-jit")
# References work on blocks that stay in the cache. Their threads end before anything is timed.
BLOCK_ROWS = 128

Array = NDArray[Any]


def _layer_norm(x: Array) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPS)


def _rms_norm(x: Array) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPS)


REFERENCES: dict[str, Function] = {
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x))),
    "softmax": lambda x: special.softmax(x, -1),
    "log_softmax": lambda x: special.log_softmax(x, -1),
    "masked_softmax": lambda x, mask: special.softmax(np.where(mask, x, -np.inf), -1),
    "masked_log_softmax": lambda x, mask: special.log_softmax(np.where(mask, x, -np.inf), -1),
    "layer_norm": _layer_norm,
    "layer_norm_weight": lambda x, w: _layer_norm(x) * w,
    "layer_norm_bias": lambda x, b: _layer_norm(x) + b,
    "layer_norm_weight_bias": lambda x, w, b: _layer_norm(x) * w + b,
    "rms_norm": _rms_norm,
    "rms_norm_weight": lambda x, w: _rms_norm(x) * w,
    "rms_norm_bias": lambda x, b: _rms_norm(x) + b,
    "rms_norm_weight_bias": lambda x, w, b: _rms_norm(x) * w + b,
}


def _in_blocks(reference: Function, *inputs: Array) -> Array:
    """Every operation works on each row alone."""
    answer = np.empty(inputs[0].shape)

    def fill(start: int) -> None:
        rows = slice(start, start + BLOCK_ROWS)
        with np.errstate(all="ignore"):
            answer[rows] = reference(*(each[rows] if each.ndim > 1 else each for each in inputs))

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(answer), BLOCK_ROWS)))
    return answer


def _pytorch_calls(side: int) -> dict[str, Function]:
    import torch
    from torch.nn import functional as f

    row = [side]
    return {
        "sigmoid": torch.sigmoid,
        "silu": f.silu,
        "softplus": f.softplus,
        "gelu": f.gelu,
        "gelu_tanh": lambda x: f.gelu(x, approximate="tanh"),
        "softmax": lambda x: torch.softmax(x, -1),
        "log_softmax": lambda x: torch.log_softmax(x, -1),
        "layer_norm": lambda x: f.layer_norm(x, row, eps=EPS),
        "layer_norm_weight": lambda x, w: f.layer_norm(x, row, w, eps=EPS),
        "layer_norm_bias": lambda x, b: f.layer_norm(x, row, None, b, eps=EPS),
        "layer_norm_weight_bias": lambda x, w, b: f.layer_norm(x, row, w, b, eps=EPS),
        "rms_norm": lambda x: f.rms_norm(x, row, eps=EPS),
        "rms_norm_weight": lambda x, w: f.rms_norm(x, row, w, eps=EPS),
    }


def _jax_calls() -> dict[str, Function]:
    from jax import nn

    standardize: Function = nn.standardize  # Its type stub lacks `algorithm`.
    calls: dict[str, Function] = {
        "sigmoid": nn.sigmoid,
        "silu": nn.silu,
        "softplus": nn.softplus,
        "gelu": lambda x: nn.gelu(x, approximate=False),
        "gelu_tanh": lambda x: nn.gelu(x, approximate=True),
        "softmax": nn.softmax,
        "log_softmax": nn.log_softmax,
        "masked_softmax": lambda x, mask: nn.softmax(x, where=mask),
        "masked_log_softmax": lambda x, mask: nn.log_softmax(x, where=mask),
    }
    # The default algorithm takes the variance in one pass, which cancels at a large mean. An older
    # JAX has no other.
    if "algorithm" in inspect.signature(standardize).parameters:
        calls["layer_norm"] = lambda x: standardize(x, epsilon=EPS, algorithm="stable")
    return calls


def _implementation(operation: str, side: int, framework: str) -> Function:
    calls = _pytorch_calls(side) if framework.startswith("pytorch") else _jax_calls()
    if operation not in calls:
        raise NotImplementedError(f"{framework} has no single public call for {operation}")
    return calls[operation]


def _inputs(operation: str, dtype: str, side: int, rng: np.random.Generator) -> list[Array]:
    # Wide enough to reach the tails, where an approximation departs from the real function.
    x = 3 * rng.standard_normal((side, side))
    if "softmax" in operation or "layer_norm" in operation:
        # Both ignore a shift, unless exp overflows or the variance cancels.
        x += np.linspace(-100, 100, side)[:, None]
    inputs = [cast(x, dtype)]
    if "masked" in operation:
        # The diagonal keeps any row from being masked out whole.
        inputs.append((rng.random((side, side)) < 0.75) | np.eye(side, dtype=bool))
    if "weight" in operation:
        inputs.append(cast(rng.uniform(0.5, 1.5, side), dtype))
    if "bias" in operation:
        inputs.append(cast(rng.standard_normal(side), dtype))
    return inputs


def cases(precisions: Sequence[str] = (), with_optional: bool = False) -> Iterator[Case]:
    """`with_optional` adds the backends that run only when they are named."""
    for side, operation, precision in product(SIDES, REFERENCES, precisions or RTOL):
        dtype = DTYPES[precision]
        size = 2 if precision == "bf16" else np.dtype(dtype).itemsize
        yield Case(
            name=f"{operation}_{precision}_n{side * side}",
            params={"operation": operation, "dtype": precision, "n": side * side},
            version=VERSION,
            backends=(*BACKENDS, "pytorch-compile") if with_optional else BACKENDS,
            inputs=partial(_inputs, operation, dtype, side),
            implementation=partial(_implementation, operation, side),
            reference=partial(_in_blocks, REFERENCES[operation]),
            rtol=RTOL.get(precision),
            dtype=dtype,
            stress=("wide", "edges"),  # the timed inputs have the large means
            bytes=side * side * (2 * size + (1 if "masked" in operation else 0)),
        )
