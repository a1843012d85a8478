"""The functions and classes that `tilespad` exports."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from tilespad._support.errors import TilespadError, quoted, unknown
from tilespad._support.output import check_writable, write_files, write_folder
from tilespad._support.saved import is_sweep, json_bytes, read_saved
from tilespad._support.schema import one_or_more, plain
from tilespad._support.sources import Sources, recording_sources
from tilespad.accel.isa.dtypes import Array
from tilespad.ops.library.custom import define_custom
from tilespad.reports.sweep.records import csv_bytes, records_of
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.run.runner import Options, run_workload
from tilespad.sim.studies.every_input import Study, on_every_input
from tilespad.sim.studies.sweep.driver import Execution, Question, run_sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_Path = str | os.PathLike[str]


class _Reportable:
    """What a run and a sweep can show. matplotlib and Jinja2 are imported on first use."""

    _document: dict[str, Any]
    _sources: Sources  # what it was computed from, and is never written over

    def figure(self, name: str) -> "Figure":
        """A new matplotlib figure, named as its file in a report is, such as "phases"."""
        from tilespad.reports.catalog import drawings_of

        drawings = drawings_of(self._document)
        if not isinstance(name, str) or name not in drawings:
            problem = unknown("figure", name, drawings)
            raise TilespadError(f"{problem} (those that this result has the data for)")
        return drawings[name]()

    def figures(self) -> dict[str, "Figure"]:
        """Every figure that there is data for, by name."""
        from tilespad.reports.catalog import drawings_of

        return {name: draw() for name, draw in drawings_of(self._document).items()}

    def report(self, folder: _Path) -> Path:
        """Write what `--report` does into `folder`. Gives the path of the page."""
        from tilespad.reports.folder import report_files

        with recording_sources(self._sources):
            check_writable(Path(folder), folder=True)
            write_folder(Path(folder), report_files(self._document))
        return Path(folder) / "index.html"

    def _save(self, path: Path, encoded: Callable[[dict[str, Any]], bytes]) -> None:
        with recording_sources(self._sources):
            check_writable(path)
            write_files({path: encoded(self._document)})

    def _repr_html_(self) -> str:
        from tilespad.reports.page import notebook_html

        return notebook_html(self._document)


class Result(_Reportable):
    """A finished run. `outputs` is empty if it was timing-only, or loaded from a file."""

    __module__ = "tilespad"

    def __init__(
        self, document: dict[str, Any], outputs: dict[str, Array], sources: Sources | None = None
    ) -> None:
        self._document, self._sources = document, sources or {}
        self.outputs = outputs

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, as `--json` writes it."""
        return copy.deepcopy(self._document)

    def save(self, path: _Path) -> None:
        """Write the JSON that `tilespad.load` reads."""
        self._save(Path(path), json_bytes)

    def __repr__(self) -> str:
        document = self._document
        return (
            f"<tilespad.Result: {document['cycles']['total']:,} cycles, "
            f"bottleneck {document['bottleneck']!r}>"
        )


class Sweep(_Reportable):
    """A finished sweep."""

    __module__ = "tilespad"

    def __init__(self, document: dict[str, Any], sources: Sources | None = None) -> None:
        self._document, self._sources = document, sources or {}

    def to_dict(self) -> dict[str, Any]:
        """The sweep as plain data, as `--json` writes it."""
        return copy.deepcopy(self._document)

    @property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each point, for `pandas.DataFrame(sweep.records)`."""
        return records_of(self._document)

    def save(self, path: _Path) -> None:
        """Write the JSON that `tilespad.load` reads or, if the name ends in .csv, the records."""
        self._save(Path(path), csv_bytes if Path(path).suffix.lower() == ".csv" else json_bytes)

    def __repr__(self) -> str:
        points, best = self._document["points"], self._document["best"]
        answer = f"best at {best['settings']}" if best else "no best"
        return f"<tilespad.Sweep: {len(points):,} points, {answer}>"


class Accuracy:
    """Some kernels' cycles and errors over every 16-bit input."""

    __module__ = "tilespad"

    def __init__(self, study: Study) -> None:
        self._study = study

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, as `--json` writes it."""
        return copy.deepcopy(self._study.document)

    def figure(self) -> "Figure":
        """A new matplotlib figure of each kernel's error against its input."""
        from tilespad.reports.every_input import errors_figure

        return errors_figure(self._study.document, self._study.curves)

    def __repr__(self) -> str:
        kernels = self._study.document["kernels"]
        listed = ", ".join(f"{kernel['op']} {kernel['max_ulp']} ULP" for kernel in kernels)
        return f"<tilespad.Accuracy: {listed}>"


class Validation:
    """Measurements beside their predictions."""

    __module__ = "tilespad"

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    @property
    def rows(self) -> list[dict[str, Any]]:
        """In the tables' order, each with `predicted` and `measured` in its `unit`."""
        return copy.deepcopy(list(self._document["rows"]))

    def to_dict(self) -> dict[str, Any]:
        """The rows and each group's errors as plain data, as `--json` writes them."""
        return copy.deepcopy(self._document)

    def figure(self) -> "Figure":
        """A new matplotlib figure of predicted against measured."""
        from tilespad.reports.validation import validation_figure

        return validation_figure(self._document)

    def __repr__(self) -> str:
        groups = self._document["groups"].items()
        listed = ", ".join(f"{name} {one['mean_error_percent']:.1f}%" for name, one in groups)
        return f"<tilespad.Validation: mean error of {listed}>"


def _mappings(settings: Any, inputs: Any, shapes: Any) -> tuple[Any, Any, Any]:
    settings, inputs, shapes = ({} if m is None else m for m in (settings, inputs, shapes))
    return settings, inputs, shapes


def run(
    workload: Any,
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    precision: str | None = None,
    weights: str | None = None,
    values: bool = True,
    accuracy: bool = True,
) -> Result:
    """Simulate a workload: a path, an example's name, a scenario as a dict, or an onnx.ModelProto.

    `hardware` replaces the workload's, and `settings` sets dotted paths into it. `inputs` defines
    or replaces tensors, and `shapes` sizes generated ones. `precision` converts float tensors to
    "float16", "bfloat16" or "float32", or times them as "int8". `weights` rounds the constants of
    products to "int4" or "int8". With `values=False` only the timing is simulated; with
    `accuracy=False` outputs are not compared with a float64 reference.
    """
    given = _mappings(settings, inputs, shapes)
    with recording_sources() as sources:
        request = Request(workload, hardware, *given, precision, weights=weights)
        outcome = run_workload(open_workload(request), Options(values, accuracy))
    return Result(outcome.result, outcome.outputs, sources)


def sweep(
    workload: Any,
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    precision: str | None = None,
    weights: str | None = None,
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

    `vary` maps dotted paths to lists, or to text such as "256:4096:x2"; paths joined by "+" take
    each value together. Without it, the scenario's [sweep] table is used, or else tile sizes and
    buffers. The best point has the least `objective` within `limits`, such as {"area_mm2": 4}:
    "cycles", "time", "energy", "energy-delay", "area" or "power". The default is "cycles", or
    "time" where clocks differ.

    Points run in `jobs` processes (every core, if worth it) or on the Dask cluster at `scheduler`.
    They are kept in the folder `resume` and reused from it. `progress(done, total)` follows them.
    The other arguments are those of `run`.
    """
    given = _mappings(settings, inputs, shapes)
    question = Question(vary, objective, limits, values, accuracy)
    execution = Execution(jobs, scheduler, resume, progress)
    with recording_sources() as sources:
        request = Request(workload, hardware, *given, precision, weights=weights)
        document = run_sweep(request, question, execution)
    return Sweep(document, sources)


def accuracy(
    ops: str | Sequence[str],
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    dtype: str = "float16",
    within: tuple[float, float] | None = None,
) -> Accuracy:
    """Run one-input operators on all 65,536 values of "float16" or "bfloat16".

    Attributes follow a name, as in "gelu:approximate=tanh". With `within`, only the inputs from its
    first bound to its second are judged. The other arguments are those of `run`.
    """
    return Accuracy(
        on_every_input(ops, hardware, {} if settings is None else settings, dtype, within)
    )


def validate(
    tables: _Path | Sequence[_Path],
    hardware: _Path | Mapping[str, Any] | None = None,
    *,
    held_out: bool = False,
) -> Validation:
    """Run each row of some CSV tables of measurements, on the `hardware` that they came from.

    With `held_out`, only a fifth are run: for whole ops, those that `calibrate` does not fit to.
    """
    from tilespad.sim.studies.measured.validation import validated

    paths = one_or_more(plain(tables))
    if not paths or not all(isinstance(path, str) for path in paths):
        raise TilespadError(f"tables: should be the paths of CSV files, not {quoted(tables)}")
    return Validation(validated(list(map(Path, paths)), plain(hardware), only_held_out=held_out))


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
    """Decorate a function over vector values to make it an operator.

    Parameters without defaults are its inputs, and the others its attributes. It may reduce along
    axes as NumPy does, and return several results. `reference` is its exact meaning in NumPy;
    without one, accuracy is judged by the kernel itself run in float64.
    """

    def define(kernel: _Kernel) -> _Kernel:
        define_custom(kernel, name, reference)
        return kernel

    return define if kernel is None else define(kernel)


def load(path: _Path) -> Result | Sweep:
    """Open a saved result or sweep. It is read whole, and so can be saved in the same place."""
    document = read_saved(Path(path))
    return Sweep(document) if is_sweep(document) else Result(document, {})
