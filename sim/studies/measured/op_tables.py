"""Tables of ops whose tiling is unknown, and so left to the planner. docs/reference/measurements.md has them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tilespad._support.errors import TilespadError, quoted, unknown
from tilespad._support.spreadsheet import whole_number
from tilespad.ops.library.catalog import all_operators, operator_named
from tilespad.sim.studies.measured.sheet import Cells
from tilespad.sim.studies.measured.timed_ops import Op, dtype_of, kind_of_ops, scenario_of

_ALIASES = {
    "parametric_relu": "leaky_relu",
    "prelu": "leaky_relu",
    "layernorm": "layer_norm",
    "rmsnorm": "rms_norm",
    "gemm": "matmul",
}
_ALONG_ROWS = ("layer_norm", "rms_norm", "softmax")


def _op_name(cells: Cells) -> str:
    name = re.sub(r"[\s-]+", "_", cells.text("op").lower())
    return _ALIASES.get(name, name)


def _product(dtype: str, m: int, k: int, n: int) -> dict[str, Any]:
    return scenario_of("matmul", [(m, k), (k, n)], dtype)


def _matmul(cells: Cells) -> Op:
    if cells.is_filled("op") and _op_name(cells) != "matmul":
        raise TilespadError(
            f"column op: a table with m, n and k has only matmul, not {quoted(cells.text('op'))}; "
            "move the row to a table of its own"
        )
    scenario = _product(dtype_of(cells), *map(cells.number, "mkn"))
    if cells.is_filled("batch") and (batch := cells.number("batch")) > 1:
        for tensor in scenario["tensors"].values():
            tensor["shape"].insert(0, batch)
    return Op("matmul", scenario)


def _on_rows(cells: Cells) -> Op:
    """An elementwise op, a norm or a softmax."""
    name, dtype = _op_name(cells), dtype_of(cells)
    elementwise = [operator.name for operator in all_operators() if operator.is_elementwise]
    if name not in (known := [*elementwise, *_ALONG_ROWS, "copy", "binary_step"]):
        raise TilespadError(f"column op: {unknown('op', name, known, see='tilespad list ops')}")
    shape = [cells.number("batch")] if cells.is_filled("batch") else []
    shape += [cells.number("rows"), cells.number("cols")]
    if cells.is_filled("rank"):
        rank = cells.number("rank", most=len(shape))
        if any(size > 1 for size in shape[:-rank]):
            raise TilespadError(f"column rank: is {rank} for the sizes {shape}; mend either")
        shape = shape[-rank:]
    if name in _ALONG_ROWS:
        return Op("softmax" if name == "softmax" else "norms", scenario_of(name, [shape], dtype))
    return Op(f"{len(shape)}-D elementwise", _elementwise(name, shape, dtype))


def _elementwise(name: str, shape: list[int], dtype: str) -> dict[str, Any]:
    if name == "copy":
        return scenario_of("cast", [shape], dtype, to=dtype)
    if name != "binary_step":
        inputs = [one for one in operator_named(name).inputs if one.default is one.empty]
        return scenario_of(name, [shape] * len(inputs), dtype)
    scenario = scenario_of("greater", [shape, ()], dtype)
    scenario["tensors"]["x1"] = {"values": 0, "dtype": dtype, "constant": True}
    scenario["ops"].append({"op": "cast", "inputs": ["y"], "output": "step", "to": dtype})
    return scenario | {"schedule": {"fuse": True}}


def _conv(dtype: str, *sizes: int) -> dict[str, Any]:
    batch, height, width, channels, kernels, kernel, stride, padding = sizes
    shapes = [(batch, height, width, channels), (kernels, channels, kernel, kernel)]
    window = {"stride": [stride] * 2, "padding": [padding] * 4}
    scenario = scenario_of("conv", shapes, dtype, layout="NHWC", **window)
    scenario["tensors"]["x1"]["constant"] = True
    return scenario


def _of_one_shape(op: str, inputs: int, leading: int, dtype: str, *sizes: int) -> dict[str, Any]:
    return scenario_of(op, [(1,) * leading + sizes] * inputs, dtype)


# What the numbers of a size stand for, and the scenario that they make.
_SIZED: dict[str, tuple[str, Callable[..., dict[str, Any]]]] = {
    "matmul": ("M x K x N", _product),
    "conv": ("batch x height x width x channels x kernels x kernel x stride x padding", _conv),
    "attention": ("heads x tokens x size", partial(_of_one_shape, "attention", 3, 1)),
    **{op: ("rows x cols", partial(_of_one_shape, op, 1, 0)) for op in _ALONG_ROWS},
}


def _sized(cells: Cells) -> Op:
    """Any of several ops, with its sizes in one cell."""
    if (name := _op_name(cells)) not in _SIZED:
        note = f"{quoted(name)} is not one op that a size describes ({', '.join(_SIZED)})"
        return Op(name, None, note)
    meaning, scenario = _SIZED[name]

    def sizes(text: str) -> list[int]:
        parts = re.split(r"\s*[xX*\u00d7]\s*", text)
        if len(parts) != len(meaning.split(" x ")):
            raise TilespadError(f"{quoted(text)} is no size of {name}; write {meaning}")
        numbers = list(map(whole_number, parts))
        if not all(numbers[: -1 if name == "conv" else None]):
            raise TilespadError(f"{quoted(text)} has a size of 0; write {meaning}")
        return numbers

    return Op(name, scenario(dtype_of(cells), *cells.parsed("size", sizes)))


KINDS = (
    kind_of_ops(_matmul, "m", "n", "k"),
    kind_of_ops(_on_rows, "op", "rows", "cols"),
    kind_of_ops(_sized, "op", "size"),
)
