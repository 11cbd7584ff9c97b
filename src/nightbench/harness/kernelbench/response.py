"""Looks for a part of its input that a solution ignores, and that the reference does not.

Where many elements add up to one, a sample of them gives nearly the right answer on any smooth
distribution. So single elements are made large enough to decide the answer alone.
"""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.correctness import ModelPair, Trial
from nightbench.harness.kernelbench.tolerance import difference

SEED = 400
# An input is probed if it has this many elements for each one of the output.
LEAST_REDUCTION = 16
# For each input and background. 128 probes miss a skipped twentieth about once in 700 times.
LEAST_PROBES, MOST_PROBES, BUDGET_S = 16, 128, 0.5


def check_response(models: ModelPair) -> None:
    """Raises Incorrect, by the usual check, on the first element that it finds ignored."""
    if models.near_zero:
        return  # Rounding alone moves such an answer, and the result is flagged anyway.
    inputs, rng = models.draw(SEED), random.Random(SEED)
    answer_size = sum(each.numel() for each in _answer(models, False, inputs))
    measures = [
        n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor) and not data.is_discrete(x)
    ]
    reduced = [n for n in measures if inputs[n].numel() >= LEAST_REDUCTION * answer_size]
    for n in measures:
        inputs[n] = inputs[n].contiguous()
    inputs = models.solution.share(inputs)  # so that a probe writes one element, and not all
    places = {n: _places(inputs[n].view(-1), rng) for n in reduced}
    # Among zeros, one element shows even in half precision. Among the others, a product does.
    for background in ("its inputs", "zeros") if reduced else ():
        for n in measures if background == "zeros" else ():
            inputs[n].zero_()
        usual, expected = (_answer(models, side, inputs) for side in (True, False))
        if not all(bool(each.isfinite().all()) for each in (*usual, *expected)):
            continue  # as for a logarithm of zero
        for n in reduced:
            flat = inputs[n].view(-1)
            for place in _within_budget(places[n]):
                before = flat[place].clone()
                flat[place] = _spike(flat, rng, models.needs_probabilities)
                ignored = not _has_moved(models, _answer(models, True, inputs), usual)
                if ignored and _has_moved(models, _answer(models, False, inputs), expected):
                    when = f"with element {place} of input {n} changed among {background}"
                    models.check(Trial(data.copied(inputs), SEED, when))
                flat[place] = before


def _answer(models: ModelPair, of_solution: bool, inputs: Sequence[Any]) -> list[torch.Tensor]:
    if of_solution:
        return models.solution.call(inputs, SEED).outputs
    return data.copied(models.expected(inputs, SEED))  # It may write each answer into one buffer.


def _places(flat: torch.Tensor, rng: random.Random) -> list[int]:
    """Both ends and some others, but no zero: a solution may rely on a triangle or a mask."""
    places = [len(flat) - 1, 0, *(rng.randrange(len(flat)) for _ in range(MOST_PROBES))]
    return list(itertools.compress(places, flat[places].tolist()))


def _within_budget(places: Sequence[int]) -> Iterator[int]:
    deadline = time.monotonic() + BUDGET_S
    yield from places[:LEAST_PROBES]
    yield from itertools.takewhile(lambda _: time.monotonic() < deadline, places[LEAST_PROBES:])


def _spike(flat: torch.Tensor, rng: random.Random, is_probability: bool) -> float:
    """As large as all the elements together, or as the dtype holds it or its square."""
    if is_probability:
        return 0.5
    largest = torch.finfo(flat.dtype).max ** rng.choice([0.5, 1]) / 2
    return rng.choice([-1, 1]) * float(min(len(flat), largest))


def _has_moved(
    models: ModelPair, now: Sequence[torch.Tensor], before: Sequence[torch.Tensor]
) -> bool:
    """By more than rounding or an underflow could explain."""
    least = 16 * torch.finfo(models.precision.dtype).tiny
    for new, old in zip(now, before, strict=False):
        if new.shape != old.shape:
            return True
        found = difference(new, old)
        if found.scaled > models.precision.coarse and found.upstream > least:
            return True
    return False
