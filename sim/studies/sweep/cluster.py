"""Running points on a Dask cluster."""

import asyncio
import itertools
import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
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
_ADDRESS_MEND = (
    "start one with `dask scheduler`, and give the address that it prints, such as "
    "tcp://127.0.0.1:8786"
)
_TLS_MEND = (
    "name the files in Dask's configuration, as distributed.comm.tls.ca-file, .client.cert and "
    ".client.key"
)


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
        client = _connected(address)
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


def _connected(address: str) -> Any:
    import distributed

    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            distributed.comm.normalize_address(address)
            if not address.startswith("inproc://"):
                _check_peer(address)
            return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # each protocol, and each kind of wrong peer, fails in its own way
        reason = str(error).partition("\n")[0] or "no scheduler answers"
        mend = _TLS_MEND if isinstance(error, _Uncertified) else _ADDRESS_MEND
        raise TilespadError(f"scheduler {address}: cannot connect ({reason}); {mend}") from None


class _Uncertified(Exception):
    """Dask's configuration names no certificates, or some that cannot be read."""


def _check_peer(address: str) -> None:
    import distributed

    host, port = distributed.comm.get_address_host_port(address)
    if not host or not 0 < port < 2**16:  # or it would wrap round to another port
        raise ValueError("it needs a host, and a port from 1 to 65535")
    try:
        security = distributed.Security().get_connection_args("client")
    except OSError as error:
        raise _Uncertified(f"a certificate cannot be read: {error.strerror}") from None
    if address.startswith("tls://") and security["ssl_context"] is None:
        raise _Uncertified("TLS needs certificates")
    with ThreadPoolExecutor(1) as thread:  # a notebook's own has an event loop already
        kind = thread.submit(asyncio.run, _kind_of_peer(address, security)).result()
    if kind != "Scheduler":
        raise ValueError(f"a Dask {kind} answers there")


async def _kind_of_peer(address: str, security: dict[str, Any]) -> str:
    """Client would wait for ever on a server that accepts and then says nothing."""
    import distributed

    async with (
        asyncio.timeout(_CONNECT_SECONDS),
        distributed.rpc(address, connection_args=security) as peer,
    ):
        return str((await peer.identity())["type"])


def _rows(client: Any, tasks: deque[Task], parcel: Parcel) -> Iterator[tuple[int, Row]]:
    """A death counts against all that a worker held, so a point is blamed only if it ran alone."""
    import distributed

    finishing = distributed.as_completed(loop=client.loop)
    running: dict[str, list[Task]] = {}
    suspects: deque[Task] = deque()
    deadly: list[Task] = []
    serials = itertools.count()  # under a key that it knows, the scheduler remembers the deaths
    point_seconds, next_count = _BATCH_SECONDS, 0.0

    def share() -> Any:
        key = f"tilespad-job-{parcel['name']}-{next(serials)}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task rather than scattered data, which would be lost with the worker that held it.
            return client.submit(_same, _Opaque(parcel), key=key)

    def submit(batch: list[Task]) -> None:
        key = f"tilespad-points-{parcel['name']}-{next(serials)}"
        running[key] = batch
        finishing.add(client.submit(_answers, _Opaque(batch), shared, key=key))

    shared = share()
    while tasks or running or suspects:
        if time.monotonic() >= next_count:
            window = _BATCHES_PER_THREAD * max(_LEAST_THREADS, sum(client.nthreads().values()))
            next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS
        while tasks and len(running) < window:
            size = min(_MOST_IN_A_BATCH, len(tasks) // window, int(_BATCH_SECONDS / point_seconds))
            submit([tasks.popleft() for _ in range(max(1, size))])
        if is_alone := not running:
            submit([suspects.popleft()])
        future = next(finishing)
        batch = running.pop(future.key)
        try:
            replies, seconds = future.result()
        except distributed.KilledWorker as death:
            if is_alone and death.task != future.key:
                raise TilespadError(
                    "the cluster's workers die on receiving the workload; give them more memory"
                ) from None
            (deadly if is_alone else suspects).extend(batch)
            if death.task == shared.key or not (tasks or running):  # it has been marked too
                shared = share()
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
        raise deaths_error(deadly)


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
