"""Hand-made command streams, right and wrong."""

import numpy as np
import pytest
from segments import Dram, on_cores

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Block, Buffer, Load, Region, Store
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.dma import DmaChannel
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.sim.run.accuracy import compare

A, B = Buffer("a", "scratchpad0", 0, 16), Buffer("b", "scratchpad0", 16, 16)
X, Y = (Region(name, "float16", (8,), (1,), 8, packed=False) for name in "xy")
DATA = np.arange(16, dtype=np.float16)


def block(buffer):
    return Block(buffer, (8,), "float16", 8)


def copy(buffer, source, target):
    return [Load(X, source, block(buffer)), Store(Y, target, block(buffer))]


def execute(commands, buffers=(A, B)):
    tensors = Dram(x=DATA.copy(), y=np.zeros(16, np.float16))
    stage = on_cores(
        [commands], buffers=buffers, tensor_elements={"x": 16, "y": 16}, stored_elements=16
    )
    simulate(resolve_hardware("smv"), Segment([stage]), tensors)
    return tensors["y"]


def test_reusing_a_buffer_waits_for_its_reader():
    assert execute(copy(A, 0, 0) + copy(A, 8, 8)).tolist() == DATA.tolist()


def test_a_wrong_address_gives_a_wrong_answer_that_the_accuracy_report_sees():
    found = execute(copy(A, 0, 0) + copy(B, 7, 8))
    assert found[8:].tolist() == DATA[7:15].tolist()
    assert compare(found, DATA.astype(np.float64)).max_abs == 1


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (copy(A, 0, 0) + copy(B, 9, 8), "load of 'x' at element 9 reaches outside"),
        (copy(A, 0, -1) + copy(B, 8, 8), "store of 'y' at element -1 reaches outside"),
        ([Load(X, 0, block(A)), *copy(A, 8, 8)], "overwrites a while it is live"),
        ([Store(Y, 0, block(B))], "reads b before it is written"),
        ([Load(X, 0, Block(A, (16,), "float16", 16))], "overruns a"),
        ([*copy(A, 0, 0), Load(X, 8, block(B))], "never used"),
        (copy(A, 0, 0), "8 elements were stored, not 16"),
    ],
)
def test_a_broken_stream_is_caught(commands, message):
    with pytest.raises(InvariantError, match=message):
        execute(commands)


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (Buffer("b", "scratchpad0", 8, 16), "overlaps"),
        (Buffer("b", "scratchpad3", 0, 16), "outside"),
    ],
)
def test_a_broken_allocation_is_caught(buffer, message):
    with pytest.raises(InvariantError, match=message):
        execute([], (A, buffer))


def test_a_deadlock_names_the_blocked_command(monkeypatch):
    monkeypatch.setattr(DmaChannel, "finish", lambda self, task: None)
    with pytest.raises(
        InvariantError, match="deadlock: core 0 is blocked at load of 'x' at element 8"
    ):
        execute(copy(A, 0, 0) + copy(A, 8, 8))
