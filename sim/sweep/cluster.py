"""Running points on a Dask cluster."""

import itertools
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from typing import Any

from tilespad._support.errors import TilespadError, located
from tilespad.sim.sweep.point import Row, Task
from tilespad.sim.sweep.shipping import Parcel, answer, deaths_error, row_of

_CONNECT_SECONDS = 10
_MOST_SUBMITTED = 4096  # so that the scheduler's memory does not grow with the grid


def cluster_rows(
    address: str, tasks: Iterable[Task], parcel: Parcel, notify: Callable[[str], None]
) -> Generator[tuple[int, Row], None, None]:
    """Rows as they finish. The scheduler itself gives a dead worker's points to the others."""
    distributed = _distributed()
    with located(f"scheduler {address}"):
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise TilespadError(
                f"cannot connect ({error}); start one with `dask scheduler`, and give the address "
                "that it prints, such as tcp://127.0.0.1:8786"
            ) from None
    try:
        if not client.nthreads():
            notify(f"Waiting for workers; start some with `dask worker {address}`.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task rather than scattered data, which would be lost with the worker that held it.
            shared = client.submit(_same, _Opaque(parcel), key=f"tilespad-job-{parcel['name']}")
        waiting, deadly = iter(tasks), []
        running: dict[str, Task] = {}
        finishing = distributed.as_completed(loop=client.loop)

        def submit() -> None:
            for task in itertools.islice(waiting, _MOST_SUBMITTED - len(running)):
                key = f"tilespad-point-{parcel['name']}{task[0]:08}"
                running[key] = task
                finishing.add(client.submit(_answer, _Opaque(task[1]), shared, key=key))

        submit()
        for future in finishing:
            index, settings = running.pop(future.key)
            try:
                reply = future.result()
            except distributed.KilledWorker:
                deadly.append(settings)
                continue
            except (CancelledError, OSError):
                raise
            except Exception as error:  # `answer` raises nothing, so it never ran
                raise TilespadError(
                    f"scheduler {address}: the cluster cannot run a point ({error}); install the "
                    "same tilespad and Dask for the scheduler and every worker"
                ) from None
            yield index, row_of(reply)
            submit()
        if deadly:
            raise deaths_error(deadly[0])
    except (CancelledError, OSError, distributed.client.ClosedClientError):
        raise TilespadError(
            f"scheduler {address}: the connection was lost; start the sweep again, with --resume "
            "to keep finished points"
        ) from None
    finally:
        client.close()


class _Opaque:
    """Dask searches lists and dicts for its own keys and tasks; users' values are neither."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _same(parcel: _Opaque) -> _Opaque:
    return parcel


def _answer(settings: _Opaque, parcel: _Opaque) -> Any:
    return answer(settings.value, parcel.value)


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise TilespadError('--scheduler needs Dask: pip install "tilespad[dask]"') from None
    return distributed
