import gc
import itertools
import logging
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import scenario, timing

import tilespad
from tilespad._support import limits, memory, pace


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (scenario("relu", (2**41,)), "past the limit of 1,099,511,627,776 elements"),
        (scenario("add", (2**30, 1), (2**30,)), "past the limit of 1,099,511,627,776 elements"),
        (scenario("relu", (1,) * 17), "rank 17 is past the limit"),
        (scenario("matmul", (2**20, 2**20), (2**20, 2**20)), "use a larger schedule.tile"),
        ({"ops": [{}] * (limits.OPS + 1)}, "split the workload"),
        ({"hardware": nested(40)}, "nested more than 32 deep"),
        (scenario("relu", (8,)) | {"hardware": {"cores": 2000}}, "1024"),
    ],
)
def test_input_past_a_limit_is_refused(workload, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(workload)


@pytest.mark.parametrize(
    ("first_seconds", "later_seconds", "warnings"), [(0, 1, 0), (10**6, 1, 0), (0, 100, 1)]
)
def test_a_run_that_would_take_hours_says_so_once(
    monkeypatch, caplog, first_seconds, later_seconds, warnings
):
    """Tiles that the L2 partly holds never repeat. A slow start says nothing about them."""
    clock = itertools.chain([0], itertools.count(first_seconds, later_seconds))
    monkeypatch.setattr(pace, "monotonic", clock.__next__)
    timing(scenario("relu", (2**21,)), {"schedule.tile": 1024, "schedule.interface": "acp"})
    assert len(caplog.messages) == warnings
    assert all("tile steps that are left take 1.7 hours" in line for line in caplog.messages)


def test_so_does_a_search(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pace, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(logging.getLogger("tilespad"), "warning", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        timing(scenario("relu", (2**38,)), {"schedule.tile": "best", "schedule.interface": "acp"})
    assert "best_choices" in [entry.name for entry in stopped.traceback]


@pytest.mark.parametrize(
    ("text", "message"),
    [("#" * (limits.TEXT_FILE_BYTES + 1), "16 MiB"), ("a = " + "[" * 5000, "nested")],
    ids=["size", "depth"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(tmp_path / "s.toml")


@pytest.mark.parametrize(
    ("op", "size", "settings", "mend"),
    [
        ("relu", 2**29, {}, "--timing-only"),
        ("softmax", 2**26, {}, "--no-accuracy"),
        ("relu", 2**26, {"tensors.x0.constant": True}, "non-constant"),
    ],
)
def test_values_that_memory_cannot_hold_are_refused(monkeypatch, op, size, settings, mend):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**30)
    with pytest.raises(tilespad.TilespadError, match=f"1.0 GiB is available; .*{mend}"):
        tilespad.run(scenario(op, (size,)), settings=settings)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_a_real_cap_on_memory():
    command = 'ulimit -v 2000000; OPENBLAS_NUM_THREADS=1 "$0" -m tilespad run activations'
    command += " --shape features=1073741824"
    done = subprocess.run(["bash", "-c", command, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "--timing-only" in done.stderr) == (2, True)


@pytest.mark.parametrize("hardware", ["smv", "ascend-mini"])
def test_tensors_are_freed_once_consumed_without_the_garbage_collector(hardware):
    ops = [{"op": "neg", "inputs": [f"t{n}"], "output": f"t{n + 1}"} for n in range(12)]
    x = np.ones(2**20, np.float32)
    tilespad.run({"ops": ops[:1]}, hardware, inputs={"t0": x[:8]})  # imports take memory too
    gc.disable()
    tracemalloc.start()
    try:
        tilespad.run({"ops": ops}, hardware, inputs={"t0": x}, accuracy=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak_bytes < 4 * x.nbytes
