"""Running points on a Dask cluster."""

import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from tilespad._support.errors import TilespadError
from tilespad.sim.studies.sweep.point import Row, Task
from tilespad.sim.studies.sweep.shipping import Parcel, Reply, answer, deaths_error, row_of

_CONNECT_SECONDS = 10
_SECONDS_BETWEEN_COUNTS = 2
_BATCHES_PER_THREAD = 4  # submitted at a time, so that the scheduler does not hold the whole grid
_LEAST_THREADS = 8  # assumed, so that workers that join find work
_BATCH_SECONDS = 0.3  # a round trip through the scheduler takes longer than a quick point
_MOST_IN_A_BATCH = 32


def cluster_rows(
    address: str, tasks: deque[Task], parcel: Parcel, notify: Callable[[str], None]
) -> Generator[tuple[int, Row], None, None]:
    """Rows as they finish. The scheduler itself gives a dead worker's points to the others."""
    try:
        import distributed
    except ImportError:
        raise TilespadError('--scheduler needs Dask: pip install "tilespad[dask]"') from None

    with ExitStack() as stack:
        # The client logs a traceback for each failure that is reported below in a sentence.
        log = logging.getLogger("distributed.client")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)
        try:
            # Given a malformed address, Client leaves a half-made object that is slow to close.
            distributed.comm.normalize_address(address)
            distributed.comm.get_address_host(address)
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise TilespadError(
                f"scheduler {address}: cannot connect ({error}); start one with `dask scheduler`, "
                "and give the address that it prints, such as tcp://127.0.0.1:8786"
            ) from None
        stack.callback(client.close)
        try:
            if not client.nthreads():
                notify(f"Waiting for workers; start some with `dask worker {address}`.")
            yield from _rows(client, tasks, parcel)
        except (CancelledError, OSError, distributed.client.ClosedClientError):
            raise TilespadError(
                f"scheduler {address}: the connection was lost; start the sweep again, with "
                "--resume to keep finished points"
            ) from None


def _rows(client: Any, tasks: deque[Task], parcel: Parcel) -> Iterator[tuple[int, Row]]:
    import distributed

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task rather than scattered data, which would be lost with the worker that held it.
        shared = client.submit(_same, _Opaque(parcel), key=f"tilespad-job-{parcel['name']}")
    finishing = distributed.as_completed(loop=client.loop)
    running: dict[str, list[Task]] = {}
    deadly: list[Task] = []
    point_seconds, next_count = _BATCH_SECONDS, 0.0

    def submit(batch: list[Task]) -> None:
        key = f"tilespad-points-{parcel['name']}-{batch[0][0]}-{len(batch)}"
        running[key] = batch
        finishing.add(client.submit(_answers, _Opaque(batch), shared, key=key))

    while tasks or running:
        if time.monotonic() >= next_count:
            window = _BATCHES_PER_THREAD * max(_LEAST_THREADS, sum(client.nthreads().values()))
            next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS
        while tasks and len(running) < window:
            size = min(_MOST_IN_A_BATCH, len(tasks) // window, int(_BATCH_SECONDS / point_seconds))
            submit([tasks.popleft() for _ in range(max(1, size))])
        future = next(finishing)
        batch = running.pop(future.key)
        try:
            replies, seconds = future.result()
        except distributed.KilledWorker:
            if len(batch) == 1:
                deadly += batch
            else:  # one by one, to find which point it is
                for task in batch:
                    submit([task])
            continue
        except (CancelledError, OSError):
            raise
        except Exception as error:  # `answer` raises nothing, so it never ran
            raise TilespadError(
                f"the cluster cannot run a point ({error}); install the same tilespad and Dask "
                "for the scheduler and every worker"
            ) from None
        # Quick to rise and slow to fall, since a few infeasible points say little about the rest.
        point_seconds = max(seconds / len(batch), 0.8 * point_seconds)
        for (index, _), reply in zip(batch, replies, strict=True):
            yield index, row_of(reply)
    if deadly:
        raise deaths_error(deadly[0][1])


class _Opaque:
    """Dask searches lists and dicts for its own keys and tasks; users' values are neither."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _same(parcel: _Opaque) -> _Opaque:
    return parcel


def _answers(batch: _Opaque, parcel: _Opaque) -> tuple[list[Reply], float]:
    start = time.monotonic()
    replies = [answer(settings, parcel.value) for _, settings in batch.value]
    return replies, max(1e-6, time.monotonic() - start)
