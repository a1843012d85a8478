"""The functions and classes that `tilespad` exports."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, overload

from tilespad._support.output import check_writable, write_files
from tilespad._support.saved import is_sweep, json_bytes, read_saved
from tilespad.accel.dtypes import Array
from tilespad.ops.custom import define_custom
from tilespad.reports.sweep_records import csv_bytes, records_of
from tilespad.sim.runner import Options, run_workload
from tilespad.sim.sweep.driver import Execution, Question, run_sweep
from tilespad.sim.workload import Request, open_workload

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_Path = str | os.PathLike[str]


class Result:
    """A finished run. `outputs` is empty if it was timing-only, or loaded from a file."""

    __module__ = "tilespad"

    def __init__(self, document: dict[str, Any], outputs: dict[str, Array]) -> None:
        self._document = document
        self.outputs = outputs

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, as `--json` writes it."""
        return copy.deepcopy(self._document)

    def save(self, path: _Path) -> None:
        """Write the JSON that `tilespad.load` reads."""
        check_writable(Path(path))
        write_files({Path(path): json_bytes(self._document)})

    def __repr__(self) -> str:
        document = self._document
        return (
            f"<tilespad.Result: {document['cycles']['total']:,} cycles, "
            f"bottleneck {document['bottleneck']!r}>"
        )


class Sweep:
    """A finished sweep."""

    __module__ = "tilespad"

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    def to_dict(self) -> dict[str, Any]:
        """The sweep as plain data, as `--json` writes it."""
        return copy.deepcopy(self._document)

    @property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each point, for `pandas.DataFrame(sweep.records)`."""
        return records_of(self._document)

    def save(self, path: _Path) -> None:
        """Write the JSON that `tilespad.load` reads or, if the name ends in .csv, the records."""
        check_writable(Path(path))
        encoded = csv_bytes if Path(path).suffix.lower() == ".csv" else json_bytes
        write_files({Path(path): encoded(self._document)})

    def __repr__(self) -> str:
        points, best = self._document["points"], self._document["best"]
        answer = f"best at {best['settings']}" if best else "no best"
        return f"<tilespad.Sweep: {len(points):,} points, {answer}>"


def run(
    workload: Any,
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    values: bool = True,
    accuracy: bool = True,
) -> Result:
    """Simulate a workload: a path, an example's name, or a dict shaped like a scenario file.

    `hardware` replaces the workload's, and `settings` sets dotted paths into it. `inputs` defines
    or replaces tensors, and `shapes` sizes generated ones. With `values=False` only the timing is
    simulated; with `accuracy=False` outputs are not compared with a float64 reference.
    """
    given = (mapping if mapping is not None else {} for mapping in (settings, inputs, shapes))
    outcome = run_workload(
        open_workload(Request(workload, hardware, *given)), Options(values, accuracy)
    )
    return Result(outcome.result, outcome.outputs)


def sweep(
    workload: Any,
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    values: bool = False,
    accuracy: bool = True,
    objective: str | None = None,
    limits: Mapping[str, float | str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: _Path | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Sweep:
    """Run a workload at every combination of the values in `vary`; the last key changes fastest.

    `vary` maps dotted paths to lists, or to text such as "256:4096:x2". Without it, the scenario's
    [sweep] table is used, or else tile sizes and buffers. The best point has the least `objective`
    ("cycles", "energy" or "energy-delay") within `limits`, such as {"scratchpad_bytes": "96 KiB"}.

    Points run in `jobs` processes (every core, if worth it) or on the Dask cluster at `scheduler`.
    They are kept in the folder `resume` and reused from it. `progress(done, total)` follows them.
    The other arguments are those of `run`.
    """
    given = (mapping if mapping is not None else {} for mapping in (settings, inputs, shapes))
    question = Question(vary, objective, limits, values, accuracy)
    execution = Execution(jobs, scheduler, resume, progress)
    return Sweep(run_sweep(Request(workload, hardware, *given), question, execution))


@overload
def operator(
    kernel: _Kernel, /, *, name: str | None = None, reference: Callable[..., Any] | None = None
) -> _Kernel: ...
@overload
def operator(
    *, name: str | None = None, reference: Callable[..., Any] | None = None
) -> Callable[[_Kernel], _Kernel]: ...
def operator(
    kernel: Any = None, /, *, name: str | None = None, reference: Callable[..., Any] | None = None
) -> Any:
    """Decorate a function over vector values to make it an elementwise operator.

    Parameters without defaults are its inputs, and the others its attributes. `reference` is its
    exact meaning in NumPy; without one, accuracy is judged by the kernel itself run in float64.
    """

    def define(kernel: _Kernel) -> _Kernel:
        define_custom(kernel, name, reference)
        return kernel

    return define if kernel is None else define(kernel)


def load(path: _Path) -> Result | Sweep:
    """Open a saved result or sweep."""
    document = read_saved(Path(path))
    return Sweep(document) if is_sweep(document) else Result(document, {})
