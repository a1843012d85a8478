"""Writes the part of operators.md below its marker, from the definitions and from runs."""

from pathlib import Path

import numpy as np

import tilespad
from tilespad.accel.isa.dtypes import ALL, FLOATS, NUMBERS
from tilespad.ops.library.catalog import BUILT_IN, operator_named

PAGE = Path(__file__).parent / "reference/operators.md"
MARKER = "<!-- docs/generate_operators.py writes everything below this line. -->\n"

# The others have the vector and matrix units of one of these.
PRESETS = ("ascend-cloud", "ascend-mini", "axi-dma", "edge-npu", "smv")
SETTINGS = {"hardware.cores": 1, "schedule.plan": "ops"}

MATRIX, IMAGE = [64, 1024], [1, 16, 64, 64]
WINDOW = {"kernel": 2, "stride": 2}

# The shapes of the inputs, and the attributes. An operator without a line gets MATRIX for each
# input that it needs, and its default attributes.
CASES = {
    "attention": ([[1, 2, 128, 64]] * 3, {}),
    "avg_pool": ([IMAGE], WINDOW),
    "batch_norm": ([IMAGE, [16], [16], [16], [16]], {}),
    "broadcast_to": ([[1024]], {"shape": MATRIX}),
    "cast": ([MATRIX], {"to": "float32"}),
    "concat": ([[32, 1024], [32, 1024]], {}),
    "conv": ([[1, 16, 32, 32], [16, 16, 3, 3]], {}),
    "conv_transpose": ([[1, 16, 32, 32], [16, 16, 2, 2]], {"stride": 2}),
    "dequantize": ([MATRIX, []], {}),
    "gather": ([MATRIX, [64]], {}),
    "gemm": ([[64, 256], [256, 64]], {}),
    "matmul": ([[64, 256], [256, 64]], {}),
    "matrix_diag": ([[16, 64]], {}),
    "max_pool": ([IMAGE], WINDOW),
    "pad": ([[62, 1022]], {"pads": [1, 1, 1, 1]}),
    "quantize": ([MATRIX, []], {}),
    "reshape": ([MATRIX], {"shape": [-1]}),
    "resize": ([[1, 16, 32, 32]], {"scales": [1, 1, 2, 2], "mode": "linear"}),
    "rope": ([[8, 128, 64], [128, 32], [128, 32]], {}),
    "segment_sum": ([MATRIX, [64]], {}),
    "slice": ([MATRIX], {"starts": [1, 1], "ends": [63, 1023]}),
    "to_layout": ([IMAGE], {"source": "NCHW", "target": "NC1HWC0"}),
}

_TYPE_NAMES = {FLOATS: "floats", NUMBERS: "numbers", ALL: "all"}


def _inputs(op, shapes):
    if op.is_elementwise and len(op.inputs) == 1:
        return [np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(shapes[0])]
    random = np.random.RandomState(0)  # unlike default_rng, fixed across NumPy's versions
    arrays = []
    for position, shape in enumerate(shapes):
        role = op.inputs[min(position, len(op.inputs) - 1)].name
        types, data = op.own_types.get(role, op.types), random.standard_normal(shape)
        if "float16" in types:
            arrays.append((abs(data) if role == "variance" else data).astype(np.float16))
        elif "bool" in types:
            arrays.append(data > 0)
        else:
            arrays.append(np.sort(random.randint(0, 64, shape, np.int32)))
    return arrays


def _measured(op):
    """The cells for cycles on each preset, then those for the error."""
    needed = [p for p in op.inputs if p.default is p.empty]
    shapes, attributes = CASES.get(op.name, ([MATRIX] * len(needed), {}))
    inputs = {f"x{n}": array for n, array in enumerate(_inputs(op, shapes))}
    outputs = ["dx", "dy"] if op.name.endswith("_grad") else ["y"]
    workload = {"ops": [{"op": op.name, "inputs": list(inputs), "outputs": outputs, **attributes}]}
    results = [
        tilespad.run(workload, preset, inputs=inputs, settings=SETTINGS).to_dict()
        for preset in PRESETS
    ]
    return [cell(result) for cell in (_cycles, _error) for result in results]


def _cycles(result):
    (entry,) = result["ops"]
    if entry["placement"] != "accelerator":
        return entry["placement"]
    elements = max(np.prod(tensor["shape"]) for tensor in entry["inputs"] + entry["outputs"])
    busy = sum(
        unit["busy_cycles"]
        for name, unit in result["units"].items()
        if name.endswith((".vector", ".matrix"))
    )
    # The fill of `pad` keeps the vector unit busy, but says nothing of what the op costs.
    if not busy or operator_named(entry["op"]).function.__module__.endswith(".movement"):
        return f"({result['cycles']['compute'] / elements:.3g})"
    return f"{busy / elements:.3g}"


def _error(result):
    accuracy = result["ops"][0].get("accuracy")
    if accuracy is None:
        return "not measured"
    return (
        f"{accuracy['max_ulp']}{' †' if accuracy['new_nans'] or accuracy['lost_nonfinite'] else ''}"
    )


def _types(types):
    if types[: len(FLOATS)] == FLOATS and types not in _TYPE_NAMES:
        return ", ".join(("floats", *types[len(FLOATS) :]))
    return _TYPE_NAMES.get(types, ", ".join(types))


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "".join(f"| {line} |\n" for line in lines)


def _case_row(name):
    shapes, attributes = CASES[name]
    listed = ", ".join(f"`{key} = {value!r}`" for key, value in attributes.items())
    return [f"`{name}`", ", ".join(map(str, shapes)), listed or "defaults"]


def page():
    """The written introduction as it stands, and the rest afresh."""
    operators = [operator_named(name) for name in sorted(BUILT_IN)]
    reference = _table(
        ["Operator", "Types", "Definition"],
        # A bare asterisk would start emphasis.
        [[f"`{op.usage}`", _types(op.types), op.summary.replace("*", r"\*")] for op in operators],
    )
    figures = _table(
        ["Operator", *(f"{what}, {preset}" for what in ("Cycles", "ULP") for preset in PRESETS)],
        [[f"`{op.name}`", *_measured(op)] for op in operators],
    )
    cases = _table(
        ["Operator", "Inputs", "Attributes"],
        [_case_row(name) for name in CASES if name in BUILT_IN],
    )
    introduction = PAGE.read_text("utf-8").partition(MARKER)[0]
    return f"""{introduction}{MARKER}
## Reference

Inputs come before the semicolon and attributes after it; those in brackets may be left out.

{reference}
## Cycles and error

`python docs/generate_operators.py` simulates each operator in float16 on one core, with
`schedule.plan = "ops"` and the other defaults. `ascend-310` and `ascend-910` are left out: they have
the vector and matrix units of `ascend-mini` and `ascend-cloud`.

- **Cycles** are the busy cycles of the vector and matrix units, per element of the op's largest
  tensor. They leave out the host and waiting for transfers. An op that only moves data shows its
  whole compute phase, in parentheses. `host` runs on the host, and a `view` moves nothing.
- **ULP** is the worst distance from the float64 result, correctly rounded. † marks a NaN or an
  infinity in the wrong place.
- One-input elementwise operators get all 65,536 fp16 values, so their error is a bound. The others
  get standard normal values from seed 0, so theirs is a sample; it is largest where terms cancel
  and the result is near zero. Bools are true half the time, variances are positive, and indices
  are sorted draws from 0 to 63.

{figures}
Each required input has the shape {MATRIX} and attributes have their defaults, except here:

{cases}"""


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
