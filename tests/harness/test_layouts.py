import random
import time
from pathlib import Path
from statistics import fmean, median, stdev

import pytest
import torch

from nightbench.harness.cases.case import Case
from nightbench.harness.cases.meter import CaseMeter
from nightbench.harness.clocks import layouts
from nightbench.harness.clocks.sampling import collect
from nightbench.harness.devices.health import Health
from nightbench.harness.existing.values import read_by
from nightbench.harness.frameworks import open_backend
from nightbench.records.job import Job
from nightbench.records.results import Cell


class Machine:
    """A kernel whose time depends on its layout alone."""

    def __init__(self, seed, sample_s=0.001, move_s=0.001):
        self.random, self.sample_s, self.move_s = random.Random(seed), sample_s, move_s
        self.now = self.moves = 0
        self.us = self.random.gauss(50, 0.6)

    def move(self):
        self.us, self.is_cold = self.random.gauss(50, 0.6), True
        self.now, self.moves = self.now + self.move_s, self.moves + 1

    def take_us(self):
        self.now += self.sample_s
        was_cold, self.is_cold = getattr(self, "is_cold", False), False
        return self.us * (3 if was_cold else 1)

    def samples(self, moving=True):
        move = self.move if moving else None
        take = layouts.across_layouts(self.take_us, move, self.take_us, lambda: self.now)
        return collect(take, 0.0003, 0.1, now=lambda: self.now, waited_s=lambda: 0).values_us


def test_processes_agree_better_across_layouts():
    fixed, moved = (
        [median(Machine(seed).samples(moving)) for seed in range(40)] for moving in (False, True)
    )
    assert stdev(moved) < stdev(fixed) / 3
    assert fmean(moved) == pytest.approx(50, rel=0.002)


@pytest.mark.parametrize("sample_s, move_s", [(0.001, 0.08), (0.05, 0.001), (1, 0.01)])
def test_layouts_add_little_to_a_slow_case(sample_s, move_s):
    machine = Machine(0, sample_s, move_s)
    machine.samples()
    spent_s = machine.moves * (sample_s + move_s)
    assert spent_s <= max(layouts.MOVING_S, layouts.MOVING_SHARE * machine.now) + move_s


def moving(call):
    return open_backend("pytorch", "cpu", True).moving([each for _, each in read_by(call)])


def test_a_callables_tensors_move_with_their_views_and_come_back():
    x, layer = torch.arange(12.0), torch.nn.Linear(3, 2)
    rows = x.view(4, 3)[1:]

    def call():
        rows.add_(1)
        return layer(rows).sum() + x.sum()

    places = [each.data_ptr() for each in (x, rows, layer.weight)]
    with moving(call) as move:
        for _ in range(2):
            move()
            assert not {each.data_ptr() for each in (x, rows, layer.weight)} & {*places}
            call().backward()
    assert [each.data_ptr() for each in (x, rows, layer.weight)] == places
    assert x.tolist() == [0, 1, 2, *range(5, 14)]
    assert layer.bias.grad.tolist() == [6, 6]


def test_a_tensor_with_a_view_that_was_not_found_stays():
    x = torch.zeros(4)
    hidden, place = x[:2], x.data_ptr()
    with moving(lambda: x.add_(1)) as move:
        move()
        x.add_(1)
        assert (x.data_ptr(), hidden.tolist()) == (place, [1, 1])


def test_a_backward_pass_can_be_repeated_after_a_move():
    x = torch.ones(8, requires_grad=True)
    y, given = (x * x).exp(), torch.ones(8)
    with moving(lambda: (x, y.backward(given, retain_graph=True))) as move:
        move()
        y.backward(given, retain_graph=True)
    assert torch.allclose(x.grad, 2 * y)


def test_odd_tensors_keep_their_values():
    with torch.inference_mode():
        inferred = torch.ones(3)
    odd = [inferred, torch.ones(1).expand(5), torch.eye(2).to_sparse(), torch.empty(0)]
    odd += [torch.tensor([1j]).conj(), torch.ones(2, 3).T, torch.tensor([True])]
    before = [repr(each) for each in odd]
    with moving(lambda: odd) as move:
        move()
        assert [repr(each) for each in odd] == before


@pytest.mark.parametrize("writes, status", [(False, "ok"), (True, "incorrect")])
def test_a_case_is_checked_across_layouts(monkeypatch, writes, status):
    backend, places = open_backend("pytorch", "cpu", True), []
    monkeypatch.setattr(backend, "varies_layouts", lambda: True)
    backend.uneven_budget_s = 0

    def function(x):
        time.sleep(0.002)
        places.append(x.data_ptr())
        output = x * 0
        if writes and places[-1] != places[0]:
            x += 1
        return output

    case = Case(
        name="case",
        version="1",
        backends=("pytorch",),
        inputs=lambda rng: [torch.randn(8, 64)],
        implementation=lambda framework: function,
        reference=lambda x: x * 0,
    )
    job = Job(suite="", source="", device="cpu")
    assert CaseMeter(backend, Health(), job).measure(Cell(case="case"), case).status == status
    assert len(set(places)) > 1


CASES = """
import torch

places = set()

@case(inputs=lambda rng: [torch.randn(512, 512, device="cuda")], reference=lambda x: 2 * x)
def moved(x):
    output = 2 * x
    if x.is_cuda:
        places.add((x.data_ptr(), output.data_ptr()))
        open(__file__ + ".places", "w").write(str(len(places)))
    return output
"""


@pytest.mark.gpu
def test_a_gpus_samples_are_of_several_layouts(write_cases, run_job):
    source = write_cases(CASES)
    results = run_job(source, device="cuda")
    assert {each.status for each in results} == {"ok"}
    assert [each.launches for each in results if each.clock == "device"] == [1]
    assert int(Path(source + ".places").read_text()) > 10
