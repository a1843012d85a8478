"""What a saved sweep keeps of how it was asked for, so that any point can be run again."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilespad._support.flags import set_flags, typed_value
from tilespad._support.schema import plain
from tilespad.sim.inputs.onnx_import import Converted
from tilespad.sim.inputs.workload import origin_of, workload_path
from tilespad.sim.studies.sweep.point import Job


def recorded(
    job: Job, varied: Mapping[str, Any], plugins: Sequence[Path], *, has_own_operators: bool
) -> dict[str, Any]:
    """`settings`, the `command` to which a point adds its own, and any `command_note`."""
    request, missing = job.request, list[str]()

    def or_stand_in(value: Any, is_typeable: bool, name: str) -> Any:
        missing.extend([name] * (not is_typeable))
        return value if is_typeable else name

    model = request.workload
    path = workload_path(model)
    typed = str(path) if isinstance(model, Converted) else origin_of(model)
    words = ["tilespad", "run", _as_argument(or_stand_in(typed, path is not None, "WORKLOAD"))]
    if (hardware := plain(request.hardware)) is not None:
        hardware = or_stand_in(hardware, _is_toml(hardware), "HARDWARE")
        is_name = isinstance(hardware, str)
        words += (
            ["--hardware", _as_argument(hardware)] if is_name else set_flags({"hardware": hardware})
        )
    for plugin in plugins:
        words += ["--plugin", _as_argument(str(plugin))]
    for flag, value in (("--precision", request.precision), ("--weights", request.weights)):
        words += [flag, value] if value else []
    for name, data in plain(request.inputs).items():
        words += ["--input", f"{name}={or_stand_in(data, isinstance(data, str), 'FILE.npy')}"]
    for name, shape in plain(request.shapes).items():
        words += ["--shape", f"{name}={typed_value(shape)}"]
    settings = {
        path: or_stand_in(value, _is_toml(value), "VALUE")
        for path, value in plain(job.settings_beside(varied)).items()
    }
    words += [] if job.accuracy else ["--no-accuracy" if job.values else "--timing-only"]
    if has_own_operators and not plugins:
        words += ["--plugin", or_stand_in(None, False, "OPERATORS.py")]
    # JSON has no infinity.
    saved = {k: v if _is_toml(v, is_finite=True) else typed_value(v) for k, v in settings.items()}
    record: dict[str, Any] = {"settings": saved, "command": words + set_flags(settings)}
    if missing:
        names = ", ".join(dict.fromkeys(missing))
        record["command_note"] = (
            f"In capitals is what came from Python, for you to fill in: {names}."
        )
    return record


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _is_toml(value: Any, *, is_finite: bool = False) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_toml(item, is_finite=is_finite) for item in items)
    if isinstance(value, float):
        return math.isfinite(value) or not is_finite
    return isinstance(value, str | int)
