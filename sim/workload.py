"""From what a user asks for to a checked workload: a graph, its hardware and its schedule."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilespad import examples
from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.schema import checked, lowered, lowered_keys, plain
from tilespad._support.text import read_toml
from tilespad.accel.hardware import Hardware
from tilespad.accel.presets import DEFAULT, PRESETS, resolve_hardware
from tilespad.sim import arrays
from tilespad.sim.arrays import Source
from tilespad.sim.graph import Graph
from tilespad.sim.scenario import Scenario, scenario_graph
from tilespad.sim.settings import apply_settings
from tilespad.tiling.schedule import Schedule

EXAMPLES = {path.stem: path for path in sorted(Path(examples.__file__).parent.glob("*.toml"))}


@dataclass(frozen=True)
class Request:
    """The arguments of `tilespad.run` that say what to simulate."""

    workload: Any
    hardware: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("settings", "inputs", "shapes"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise TilespadError(f"{name}: should be a dict by name, not {quoted(value)}")


@dataclass(frozen=True)
class Workload:
    """Ready to plan and run."""

    name: str
    origin: str  # how messages refer to it
    graph: Graph
    hardware: Hardware
    hardware_name: str
    schedule: Schedule


def open_workload(request: Request) -> Workload:
    """Read and check everything but the tensors' data."""
    path = workload_path(request.workload)
    origin = os.fspath(request.workload) if path else "scenario"
    document = read_toml(path) if path else request.workload
    folder = path.parent if path else Path()
    inputs = {str(name): _input_source(name, data) for name, data in request.inputs.items()}
    with located(origin):
        document = lowered_keys(plain(document))
        settings = dict(request.settings)
        if request.hardware is not None:
            document["hardware"] = plain(request.hardware)
        apply_settings(document, settings)
        scenario = checked(Scenario, document)
        # A path in the scenario starts beside it; one that the caller gave starts where they are.
        is_callers = request.hardware is not None or {"hardware", "hardware.base"} & set(
            map(lowered, settings)
        )
        description = DEFAULT if scenario.hardware is None else scenario.hardware
        hardware = resolve_hardware(description, Path() if is_callers else folder)
        graph = scenario_graph(scenario, folder, inputs, plain(request.shapes))
        _check_interface_names(graph)
    name = path.stem if path else "scenario"
    return Workload(name, origin, graph, hardware, _base_name(description), scenario.schedule)


def workload_path(workload: Any) -> Path | None:
    """The file behind a path or an example's name; None for a workload held in memory."""
    if isinstance(workload, Mapping):
        return None
    if not isinstance(workload, str | os.PathLike):
        raise TilespadError(
            f"a workload is a path, an example's name or a dict, not {quoted(workload)}"
        )
    path = Path(workload)
    if os.path.isfile(path) or path.suffix or len(path.parts) > 1:
        return path
    if lowered(str(path)) not in EXAMPLES:
        raise TilespadError(f"no such file, and an {unknown('example', str(workload), EXAMPLES)}")
    return EXAMPLES[lowered(str(path))]


def _input_source(name: str, data: Any) -> Source:
    with located(f"input {name!r}"):
        is_path = isinstance(data, str | os.PathLike)
        return arrays.from_file(Path(data)) if is_path else arrays.from_array(data)


def _base_name(description: Any) -> str:
    if isinstance(description, Mapping):
        return _base_name(lowered_keys(description).get("base", DEFAULT))
    return str(lowered(description) if lowered(description) in PRESETS else Path(description).name)


def _check_interface_names(graph: Graph) -> None:
    for node in graph.nodes:
        for name in node.schedule.interface.tensors:
            with located("schedule.interface.tensors"):
                graph.tensor(name)
