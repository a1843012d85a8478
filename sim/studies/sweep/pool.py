"""Running points on this machine's cores.

Workers are fresh interpreters. multiprocessing would either fork a process that has threads, or
run the user's script again in each worker.
"""

import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from tilespad.sim.studies.sweep.point import Job, Row, Task
from tilespad.sim.studies.sweep.shipping import Parcel, WorkersUnfit, deaths_error, row_of

_START = "import sys; sys.path[:] = sys.argv[1:]; from tilespad.sim.studies.sweep.worker import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_TRIES = 3
_SAMPLE_SECONDS = 0.5  # the first points also warm caches, so less says little
_WORTH_A_POOL_SECONDS = 2.5  # workers take about a second to start
_LONG_POINT_SECONDS = 1.5


def local_rows(
    job: Job, tasks: deque[Task], jobs: int | None, pack: Callable[[], Parcel]
) -> Generator[tuple[int, Row], None, None]:
    """Rows as they finish. Without `jobs`, all cores are used once that looks worth their start."""
    count = jobs or _cores()
    if jobs is None and count > 1:
        yield from _while_quick(job, tasks)
    if count > 1 and len(tasks) > 1:
        try:
            yield from _pooled(pack(), tasks, min(count, len(tasks)))
        except WorkersUnfit:
            if jobs:
                raise
    for index, settings in tasks:
        yield index, job.row(settings)


def _cores() -> int:
    """Those that this process may use, which under a batch system is not all of the machine's."""
    if not sys.executable:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _LongPoint(Exception):
    """Better begun again in a worker than waited for with the other cores idle."""


def _while_quick(job: Job, tasks: deque[Task]) -> Iterator[tuple[int, Row]]:
    start = point_start = time.monotonic()
    done = 0

    def tick() -> None:
        if time.monotonic() - point_start > _LONG_POINT_SECONDS:
            raise _LongPoint

    while len(tasks) > 1:
        point_start = time.monotonic()
        spent = point_start - start
        if spent > _SAMPLE_SECONDS and spent * len(tasks) > _WORTH_A_POOL_SECONDS * done:
            return
        try:
            row = job.row(tasks[0][1], tick)
        except _LongPoint:
            return
        done += 1
        yield tasks.popleft()[0], row


class _Worker:
    """Posts each line of its output, and then None when it has died."""

    def __init__(self, inbox: "queue.SimpleQueue[tuple[_Worker, bytes | None]]") -> None:
        self.task: Task | None = None
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the parent, which ends the workers
            )
        except OSError as error:
            raise WorkersUnfit(f"cannot start a worker ({error}); use fewer --jobs") from None
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def _listen(self, inbox: "queue.SimpleQueue[tuple[_Worker, bytes | None]]") -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b"{") and line.endswith(b"\n"):
                    inbox.put((self, line))
        inbox.put((self, None))

    def send(self, message: Any) -> None:
        assert self._process.stdin
        with suppress(OSError):  # its death is posted
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def end(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()


def _pooled(parcel: Parcel, tasks: deque[Task], count: int) -> Iterator[tuple[int, Row]]:
    """A dead worker is replaced and its point tried again. Unfinished points stay in `tasks`.

    The last try is alone, since a point that takes all the memory gets its neighbours killed too.
    """
    inbox: queue.SimpleQueue[tuple[_Worker, bytes | None]] = queue.SimpleQueue()
    workers: list[_Worker] = []
    deaths: Counter[int] = Counter()
    suspects: deque[Task] = deque()
    deadly: list[Task] = []
    try:
        while True:
            if suspects and not tasks and not any(worker.task for worker in workers):
                tasks.append(suspects.popleft())
            known = len(workers)
            for _ in range(min(count - known, len(tasks))):
                workers.append(_Worker(inbox))
            for worker in workers[known:]:
                worker.send(parcel)
            for worker in workers:
                if tasks and not worker.task:
                    worker.task = tasks.popleft()
                    worker.send(worker.task[1])
            if not any(worker.task for worker in workers):
                break
            worker, line = inbox.get()
            if line is None:
                worker.end()
                workers.remove(worker)
                if worker.task:
                    deaths[worker.task[0]] += 1
                    tries_left = _TRIES - deaths[worker.task[0]]
                    waiting = tasks if tries_left > 1 else suspects if tries_left else deadly
                    waiting.insert(0, worker.task)
            elif worker.task:
                yield worker.task[0], row_of(json.loads(line))
                worker.task = None
    finally:
        for worker in workers:
            worker.end()
        tasks.extend([*suspects, *deadly, *(worker.task for worker in workers if worker.task)])
    if deadly:
        raise deaths_error(deadly)
