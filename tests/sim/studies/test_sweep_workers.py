"""Sweeps in real worker processes and on a real Dask cluster, with real kills."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import scenario

import tilespad
from tilespad.ops.language.definition import DEFINED
from tilespad.sim.inputs.workload import Request
from tilespad.sim.studies.sweep import cluster, digests, pool, shipping
from tilespad.sim.studies.sweep.point import Job

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

SCENARIO = """
[tensors.x]
shape = [4, 512]
[[ops]]
op = "trapped"
inputs = ["x"]
output = "y"
[sweep]
ops.y.k = "1:8:1"
"""
# Files in the working folder decide what happens to the process that reaches a value of k. The
# sweep's own process checks the least and the greatest, so those must not be trapped.
PLUGIN = """
import functools, os, pathlib, signal, time
import tilespad

@functools.cache
def twice(k):
    return 2 * k

@tilespad.operator
def trapped(x, k=1):
    print("tracing")
    if os.path.exists(f"hang{k}"):
        pathlib.Path(f"hung{k}").touch()
        time.sleep(120)
    if os.path.exists(f"die{k}"):
        os.remove(f"die{k}")
        os.kill(os.getpid(), signal.SIGKILL)
    if os.path.exists(f"deadly{k}"):
        os.kill(os.getpid(), signal.SIGKILL)
    for _ in range(twice(k)):
        x = x * 0.75
    return x
"""
COMMAND = ["sweep", "s.toml", "--plugin", "plugin.py", "--values", "--json", "-"]


@pytest.fixture(autouse=True)
def _unedited_source():
    if digests._source_digest() != digests._SOURCE:
        pytest.skip("the source has been edited since the tests began, so workers would refuse")


@pytest.fixture
def serial(cli):
    """Sets the sweep up, and gives its JSON from one process."""
    Path("s.toml").write_text(SCENARIO)
    Path("plugin.py").write_text(PLUGIN)
    code, out, err = cli(*COMMAND, "--jobs", "1")
    assert code == 0, err
    assert len({point["cycles"]["total"] for point in json.loads(out)["points"]}) == 8
    yield out
    del DEFINED["trapped"]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_point_that_kills_its_workers_is_named_and_the_others_are_kept(serial, cli, monkeypatch):
    monkeypatch.setattr(pool, "_TRIES", 1)
    Path("die7").touch()
    code, _, err = cli(*COMMAND, "--jobs", "2", "--resume", "kept")
    assert code == 2
    assert "at ops.y.k = 7: every worker" in err
    assert len(Path("kept/points.jsonl").read_text().splitlines()) == 7


@pytest.mark.parametrize(
    ("name", "code"), [pytest.param("SIGKILL", -9, marks=pytest.mark.slow), ("SIGINT", 130)]
)
def test_a_killed_sweep_leaves_no_workers_and_resumes(name, code, serial, cli, monkeypatch):
    for k in (5, 6):
        Path(f"hang{k}").touch()
    if name == "SIGKILL":  # before that a worker dies, and must be replaced for both points to hang
        Path("die3").touch()
    process = subprocess.Popen(
        [sys.executable, "-m", "tilespad", *COMMAND, "--jobs", "2", "--resume", "kept"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    )
    try:
        wait_for(lambda: process.poll() is not None or len(list(Path().glob("hung*"))) == 2)
        process.send_signal(getattr(signal, name))
        _, err = process.communicate(timeout=60)  # the workers hold this pipe while they live
    finally:
        process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err
    for k in (5, 6):
        Path(f"hang{k}").unlink()
    ran, row = [], Job.row
    monkeypatch.setattr(Job, "row", lambda job, s: ran.append(s["ops.y.k"]) or row(job, s))
    assert cli(*COMMAND, "--jobs", "1", "--resume", "kept")[:2] == (0, serial)
    assert ran == [5, 6, 7, 8]


def test_an_unguarded_script_with_its_own_operator_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import numpy as np, tilespad
print("started")
SCALE = 3
@tilespad.operator(reference=lambda x: np.exp(x) * SCALE)
def grown(x):
    return x.exp() * SCALE
options = dict(inputs={{"x0": np.linspace(0, 1, 256, dtype="float16")}}, values=True)
a, b = (tilespad.sweep({scenario("grown", (1,))}, jobs=n, **options).to_dict() for n in (1, 2))
print(a == b)
""")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")


@pytest.mark.parametrize(
    ("seconds_per_point", "points", "left_to_the_pool"),
    [(0.01, 100, 0), (0.2, 4, 0), (0.2, 100, 97), (5, 2, 2)],
)
def test_the_pool_starts_only_when_worth_it(
    seconds_per_point, points, left_to_the_pool, monkeypatch
):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def row(self, settings, tick=lambda: None):
            self.now += seconds_per_point
            tick()
            return {}

    def pooled(parcel, tasks, count):
        while tasks:
            yield tasks.popleft()[0], {"pooled": True}

    monkeypatch.setattr(pool, "time", clock := Clock())
    monkeypatch.setattr(pool, "_cores", lambda: 2)
    monkeypatch.setattr(pool, "_pooled", pooled)
    rows = list(pool.local_rows(clock, deque((n, {}) for n in range(points)), None, dict))
    assert [index for index, _ in rows] == list(range(points))
    assert sum("pooled" in row for _, row in rows) == left_to_the_pool


def test_a_worker_refuses_another_program_or_other_files(tmp_path):
    job = Job(Request(scenario("relu", (8,))), values=False, accuracy=False)
    older = shipping.packed(job, {}, {}) | {"program": "tilespad 0.0"}
    assert "but this is tilespad 0.0" in shipping.answer({}, older)["unfit"]
    (tmp_path / "x.npy").touch()
    parcel = shipping.packed(job, {}, {str(tmp_path / "x.npy"): "another digest"})
    assert "x.npy: differs" in shipping.answer({}, parcel)["error"]


@pytest.fixture
def scheduler(request, tmp_path_factory, monkeypatch):
    """A scheduler and two workers on loopback, in a folder of their own; or one that restarts."""
    pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    shared = (
        "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file s.json"
    )
    worker = f"worker {shared} --nthreads 2 --local-directory ."
    workers = [f"{worker} --no-nanny"] * 2
    if getattr(request, "param", None) == "restarting":
        monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
        workers = [worker]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *line.split()], cwd=folder)
        for line in (f"scheduler {shared} --port 0", *workers)
    ]

    def address():
        with suppress(OSError, ValueError):
            return json.loads((folder / "s.json").read_text())["address"]

    try:
        wait_for(address)
        yield address()
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_dask_gives_the_serial_result_though_a_worker_dies(scheduler, serial, cli):
    Path("die3").touch()
    code, out, err = cli(*COMMAND, "--scheduler", scheduler, "--resume", "kept")
    assert (code, out) == (0, serial), err
    assert not Path("die3").exists()
    assert "Reusing 8 of 8" in cli(*COMMAND, "--resume", "kept")[2]

    tilespad.operator(lambda x, k=1: x * k, name="trapped")
    enough_for_batches = {"hardware.memory.latency_cycles": "1:150:1"}
    local, remote = (
        tilespad.sweep(scenario("trapped", (64,)), vary=enough_for_batches, **where).to_dict()
        for where in ({"jobs": 1}, {"scheduler": scheduler})
    )
    assert local == remote


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["restarting"], indirect=True)
def test_dask_names_only_the_point_that_kills_its_workers(scheduler, serial, cli):
    Path("deadly3").touch()
    code, _, err = cli(*COMMAND, "--scheduler", scheduler, "--resume", "kept")
    assert code == 2
    assert "error: at ops.y.k = 3: every worker" in err
    assert len(Path("kept/points.jsonl").read_text().splitlines()) == 7


def test_the_pool_blames_no_neighbour_of_a_point_that_takes_all_the_memory(monkeypatch):
    alive, greedy = [], {1, 2, 3, 4, 5, 7}

    class Worker:
        def __init__(self, inbox):
            self.inbox, self.task = inbox, None
            alive.append(self)

        def send(self, message):
            pass

        def end(self):
            alive.remove(self)

    class Inbox:
        def get(self):
            """The system kills the others first."""
            busy = sorted((w for w in alive if w.task), key=lambda w: w.task[0] in greedy)
            return busy[0], None if busy[-1].task[0] in greedy else b'{"row": {}, "sources": []}'

    monkeypatch.setattr(pool, "_Worker", Worker)
    monkeypatch.setattr(pool.queue, "SimpleQueue", Inbox)
    finished = {}
    with pytest.raises(tilespad.TilespadError) as failure:
        finished.update(pool._pooled({}, deque((n, {"k": n}) for n in range(10)), 2))
    assert sorted(finished) == [0, 6, 8, 9]
    assert set(map(int, re.findall(r"k = (\d)", str(failure.value)))) == greedy


@pytest.mark.parametrize(
    ("scheme", "past", "reason"),
    [
        ("tcp", 0, "dask scheduler"),
        ("silent", 0, "no scheduler answers"),
        ("tls", 0, "needs certificates"),
        ("ucx", 0, "ucx"),
        ("http", 0, "scheme"),
        ("tcp", 2**16, "a port from 1 to 65535"),
    ],
)
def test_an_unusable_scheduler_is_bad_input(cli, monkeypatch, scheme, past, reason):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if scheme == "silent":
            held.listen()
            scheme = "tcp"
        address = f"{scheme}://127.0.0.1:{held.getsockname()[1] + past}"
        code, _, err = cli("sweep", "fp16-lanes", "--scheduler", address)
    assert code == 2
    assert reason in err.partition(f"scheduler {address}: cannot connect")[2]


def test_without_dask_the_message_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, err = cli("sweep", "fp16-lanes", "--scheduler", "unused")
    assert code == 2
    assert "tilespad[dask]" in err
