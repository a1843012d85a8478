"""From what a user asks for to a checked workload: a graph, its hardware and its schedule."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilespad import examples
from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.memory import rarely_collecting
from tilespad._support.schema import checked, lowered, lowered_keys, plain
from tilespad._support.structure import ModelEntry
from tilespad._support.text import read_toml
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import DEFAULT, PRESETS
from tilespad.sim.graph import arrays
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.inputs import language, onnx_import, torch_import
from tilespad.sim.inputs.hardware_cache import cached_hardware
from tilespad.sim.inputs.model_settings import (
    popped_model_keys,
    popped_node_settings,
    popped_shapes,
)
from tilespad.sim.inputs.precision import checked_precision
from tilespad.sim.inputs.rewriting import rewrite
from tilespad.sim.inputs.rounded_weights import checked_weights
from tilespad.sim.inputs.scenario import Scenario, scenario_graph, tensor_files
from tilespad.sim.inputs.schedule_defaults import (
    schedule_defaults,
    schedule_over,
    without_objective,
)
from tilespad.sim.inputs.settings import apply_settings, popped_top_layer
from tilespad.sim.inputs.topology.scenario import DTYPE_SETTING, is_topology, topology_scenario
from tilespad.tiling.schedule import Schedule

if TYPE_CHECKING:
    from tilespad.sim.inputs.language.model import LanguageModel

EXAMPLES = {path.stem: path for path in sorted(Path(examples.__file__).parent.glob("*.toml"))}
REQUEST_KEYS = ("precision", "weights")  # which settings can give too, as advice does


@dataclass(frozen=True)
class Request:
    """The arguments of `tilespad.run` that say what to simulate."""

    workload: Any
    hardware: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict)
    precision: str | None = None
    objective: str = "cycles"  # a sweep's, for a graph's planner that has none of its own
    weights: str | None = None

    def __post_init__(self) -> None:
        for name in ("settings", "inputs", "shapes"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise TilespadError(f"{name}: should be a dict by name, not {quoted(value)}")
        if given := {key: self.settings[key] for key in REQUEST_KEYS if key in self.settings}:
            others = {path: value for path, value in self.settings.items() if path not in given}
            vars(self).update(given, settings=others)
        object.__setattr__(self, "precision", checked_precision(self.precision))
        object.__setattr__(self, "weights", checked_weights(self.weights))
        if torch_import.is_model(self.workload):  # here, so that a sweep's points share one export
            model, inputs = torch_import.converted(self.workload, self.inputs)
            vars(self).update(workload=model, inputs=inputs)


@dataclass(frozen=True)
class Workload:
    """Ready to plan and run."""

    name: str
    origin: str  # how messages refer to it
    graph: Graph
    hardware: Hardware
    hardware_name: str
    schedule: Schedule
    # Every file that it is read from. A resumed sweep notices a change in these alone.
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()  # on what the files say that the run changes or leaves out
    precision: str | None = None
    weights: str | None = None
    has_values: bool = True  # False if it only stands for a quantised one
    model: ModelEntry | None = None  # if it is a language model
    is_timed_alone: bool = False  # it has no weights, and is too large to make them up
    request: Request | None = None  # with which to open it again


@rarely_collecting()
def open_workload(request: Request, observed: Mapping[str, Array] | None = None) -> Workload:
    """Read and check everything but the tensors' data. Shapes follow tensors that a run `observed`."""
    path = workload_path(request.workload)
    origin = origin_of(request.workload)
    document, settings, notes = scenario_tables(request), dict(request.settings), list[str]()
    if path and is_topology(path):
        dtype = settings.pop(DTYPE_SETTING, None)
        document, notes = topology_scenario(path, dtype, request.precision)
    shapes, node_settings = dict(request.shapes), dict[str, Any]()
    is_language = language.config_path(request.workload) is not None
    if is_model := is_language or onnx_import.is_model(request.workload):
        document = {}
        with located(origin):
            model_keys = popped_model_keys(settings) if is_language else {}
            shapes |= popped_shapes(settings)
            node_settings = popped_node_settings(settings)
    assert document is not None
    document.pop("sweep", None)
    folder = path.parent if path else Path()
    given = {str(name): data for name, data in request.inputs.items()}
    inputs = (
        {} if is_model else {name: arrays.input_source(name, data) for name, data in given.items()}
    )
    with located(origin):
        document = plain(document)
        if request.hardware is not None:
            document["hardware"] = plain(request.hardware)
        top_layer = popped_top_layer(settings)
        apply_settings(document, settings)
        scenario = checked(Scenario, without_objective(document))
        # A path in the scenario starts beside it; one that the caller gave starts where they are.
        is_callers = request.hardware is not None or {"hardware", "hardware.base"} & set(
            map(lowered, settings)
        )
        description = DEFAULT if scenario.hardware is None else scenario.hardware
        hardware, chain = cached_hardware(
            {**top_layer, "base": description}, Path() if is_callers else folder
        )
        defaults = schedule_defaults(chain.schedules)
        if is_language:  # no released number rests on one, so it gets what a compiler would do
            defaults.setdefault("plan", "graph")
        keys = schedule_over(defaults, lowered_keys(document).get("schedule", {}))
        schedule = _aimed(checked(Schedule, keys, "schedule"), request)
        scenario = scenario.model_copy(update={"schedule": schedule})
        shapes, precision = plain(shapes), request.precision
    decoder = None
    if is_language and path:
        decoder = _language_model(request, path, model_keys, shapes, scenario.schedule)
        graph, data_files = decoder.graph, decoder.files
    elif is_model:
        graph, data_files = onnx_import.imported(
            request.workload, origin, scenario.schedule, given, shapes, precision, observed or {}
        )
    with located(origin):
        if not is_model:
            graph = scenario_graph(scenario, folder, inputs, shapes, precision)
            data_files = tuple(tensor_files(scenario, folder, inputs))
        else:
            with located("outputs"):
                listed = [graph.tensor(name).name for name in scenario.outputs or ()]
            graph.outputs = listed or graph.outputs
        graph.schedule = scenario.schedule
        has_values = rewrite(graph, hardware, precision, request.weights, node_settings)
        _check_interface_names(graph)
    name = path.stem if path else origin
    name = path.absolute().parent.name if path and path.name == language.CONFIG else name
    files = (
        *([path] if path else []),
        *chain.files,
        *data_files,
        *(Path(data) for data in request.inputs.values() if isinstance(data, str | os.PathLike)),
    )
    base = _base_name(description)
    remarks = (*notes, *chain.notes, *graph.notes)
    asked: tuple[Any, ...] = precision, request.weights, has_values
    asked += (decoder.entry(graph), decoder.is_timed_alone) if decoder else (None, False)
    asked += (request,)
    return Workload(name, origin, graph, hardware, base, scenario.schedule, files, remarks, *asked)


def _language_model(
    request: Request,
    path: Path,
    keys: dict[str, Any],
    shapes: Mapping[str, Any],
    schedule: Schedule,
) -> "LanguageModel":
    from tilespad.sim.inputs.language.config import read_json
    from tilespad.sim.inputs.language.model import LanguageModel

    written = read_json(path)
    with located(origin_of(request.workload)):
        if shapes:
            raise TilespadError("shapes: set model.batch, model.tokens and model.context instead")
        options = request.precision, request.weights
        return LanguageModel(path, written, keys, request.inputs, schedule, *options)


def _aimed(schedule: Schedule, request: Request) -> Schedule:
    if schedule.mapping:
        raise TilespadError(
            "schedule.mapping: pins belong to one op; set ops.NAME.schedule.mapping"
        )
    if schedule.plan == "ops" or "objective" in schedule.model_fields_set:
        return schedule
    return schedule.model_copy(update={"objective": request.objective})


def scenario_tables(request: Request) -> dict[str, Any] | None:
    """A scenario's top level, unchecked. A workload that is no scenario should give None."""
    path = workload_path(request.workload)
    is_model = onnx_import.is_model(request.workload) or language.config_path(request.workload)
    if (path and is_topology(path)) or is_model:
        return None
    document = read_toml(path) if path else request.workload
    with located(origin_of(request.workload)):
        return lowered_keys(document)


def sweep_table(request: Request) -> dict[str, Any]:
    """The workload's [sweep] table; empty if it has none."""
    table = (scenario_tables(request) or {}).get("sweep", {})
    if not isinstance(table, Mapping):
        raise TilespadError(
            f"{origin_of(request.workload)}: sweep: should be a table of keys, not {quoted(table)}"
        )
    return dict(table)


def origin_of(workload: Any) -> str:
    """How messages refer to a workload."""
    if isinstance(workload, onnx_import.Converted):
        return workload.origin
    if workload_path(workload):
        return str(os.fspath(workload))
    return "model" if onnx_import.is_model(workload) else "scenario"


def workload_path(workload: Any) -> Path | None:
    """The file behind a path or an example's name; None for a workload held in memory."""
    if isinstance(workload, Mapping):
        return None
    if not isinstance(workload, str | os.PathLike):
        if onnx_import.is_model(workload):
            return workload.path if isinstance(workload, onnx_import.Converted) else None
        raise TilespadError(
            "a workload is a path, an example's name, a dict or an onnx.ModelProto, "
            f"or PyTorch's module or exported program, not {quoted(workload)}"
        )
    path = language.config_path(workload) or Path(workload)
    if os.path.isfile(path) or path.suffix or len(path.parts) > 1:
        return path
    if lowered(str(path)) not in EXAMPLES:
        raise TilespadError(
            f"no such file, and an {unknown('example', str(workload), EXAMPLES | language.MODELS)}"
        )
    return EXAMPLES[lowered(str(path))]


def _base_name(description: Any) -> str:
    if isinstance(description, Mapping):
        return _base_name(lowered_keys(description).get("base", DEFAULT))
    return str(lowered(description) if lowered(description) in PRESETS else Path(description).name)


def _check_interface_names(graph: Graph) -> None:
    for node in graph.nodes:
        for name in node.schedule.interface.tensors:
            with located("schedule.interface.tensors"):
                graph.tensor(name)
