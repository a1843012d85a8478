"""The functions and classes that `tilespad` exports."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, overload

from tilespad._support.output import check_writable, write_files
from tilespad._support.saved import json_bytes, read_saved
from tilespad.accel.dtypes import Array
from tilespad.ops.custom import define_custom
from tilespad.sim.runner import Options, run_workload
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


def load(path: _Path) -> Result:
    """Open a saved result."""
    return Result(read_saved(Path(path)), {})
