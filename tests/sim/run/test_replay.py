"""Identical ops are simulated once, and each still gets values of its own."""

import gc

import numpy as np
import pytest
from helpers import normal, run_op, timing

import tilespad
from tilespad.accel.machine.core import Core
from tilespad.sim.run import replay, runner

TWINS = range(3)
OPERANDS = {
    "matmul": lambda n: [normal((37, 150), seed=n), normal((150, 45), seed=n + 9)],
    "conv": lambda n: [normal((1, 5, 9, 11), seed=n), normal((7, 5, 3, 3), seed=n + 9)],
    "softmax": lambda n: [normal((3, 1001), seed=n)],
    "gather": lambda n: [normal((20, 33), seed=n), np.int32([n, 19 - n, 4])],
    "transpose": lambda n: [normal((19, 43), seed=n)],
    "gelu": lambda n: [normal(5001, seed=n)],
}
ATTRIBUTES = {"conv": {"padding": 1}}


def twins(op, operands, settings=None, hardware=None, attributes=None):
    inputs = {f"x{n}.{k}": x for n in TWINS for k, x in enumerate(operands(n))}
    ops = [
        {"op": op, "inputs": [x for x in inputs if x.startswith(f"x{n}")], "output": f"y{n}"}
        | (attributes(n) if attributes else ATTRIBUTES.get(op, {}))
        for n in TWINS
    ]
    outputs = tilespad.run({"ops": ops}, hardware, inputs=inputs, settings=settings).outputs
    return [outputs[f"y{n}"] for n in TWINS]


@pytest.fixture
def simulations(monkeypatch):
    calls, simulate = [], runner.simulate
    monkeypatch.setattr(runner, "simulate", lambda *a, **k: calls.append(1) or simulate(*a, **k))
    return calls


@pytest.mark.parametrize("op", OPERANDS)
@pytest.mark.parametrize(
    "settings", [{}, {"schedule.tile": 512, "hardware.cores": 3, "schedule.staging": "in-place"}]
)
def test_each_twin_gets_the_bits_that_it_would_alone(op, settings, simulations):
    found = twins(op, OPERANDS[op], settings)
    assert len(simulations) == 1
    for n in TWINS:
        alone = run_op(op, *OPERANDS[op](n), settings=settings, **ATTRIBUTES.get(op, {}))
        assert found[n].tobytes() == alone.outputs["y"].tobytes()


def test_without_room_for_a_tape_each_twin_is_simulated(monkeypatch, simulations):
    monkeypatch.setattr(replay, "MOST_TAPED_BYTES", 1000)
    found = twins("neg", OPERANDS["gelu"])
    assert len(simulations) == len(TWINS)
    assert all((found[n] == -OPERANDS["gelu"](n)[0]).all() for n in TWINS)


def test_a_missing_wait_spoils_every_twin(monkeypatch):
    def hasty(self, task, block, write=Core._write):
        contents = self._contents[block.buffer]
        contents.readers, contents.writer = {}, None
        write(self, task, block)

    monkeypatch.setattr(Core, "_write", hasty)
    found = twins("neg", OPERANDS["gelu"], {"schedule.tile": 512})
    assert all((found[n] != -OPERANDS["gelu"](n)[0]).any() for n in TWINS)


def test_attributes_that_only_print_alike_make_no_twins(own_operators):
    @tilespad.operator
    def shift(x, *, by):
        return x + float(by[1000])

    def by(n):
        return {"by": np.where(np.arange(2000) == 1000, n, 0)}

    found = twins("shift", lambda n: [np.float16([0])], attributes=by)
    assert [y.item() for y in found] == list(TWINS)


def test_the_twins_of_the_op_that_starts_the_program_find_their_tensors_in_the_l2():
    ops = [{"op": "relu", "inputs": [f"t{n}"], "output": f"t{n + 1}"} for n in TWINS]
    workload = {"tensors": {"t0": {"shape": [4096]}}, "ops": ops}

    def later_cycles(start_cycles):
        settings = {"schedule.interface": "cache", "hardware.host.start_cycles": start_cycles}
        return [op["cycles"] for op in timing(workload, settings)["ops"][1:]]

    assert later_cycles(500) == later_cycles(0)


def test_a_run_leaves_the_collector_as_it_found_it():
    before = gc.get_threshold()
    run_op("neg", normal(8))
    with pytest.raises(tilespad.TilespadError):
        run_op("no such op", normal(8))
    assert gc.get_threshold() == before
