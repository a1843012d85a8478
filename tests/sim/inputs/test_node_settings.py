"""`ops.NAME.schedule` for the nodes of a model, and the paths and values that it takes."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import scenario, timing
from onnx_models import model, node, onnx

import tilespad
from tilespad._support.flags import parsed_value
from tilespad.reports.sweep.wording import point_command, value_labels
from tilespad.sim.inputs.settings import apply_settings, spelling
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.studies.sweep.values import values_of

CONV = "/layer1/layer1.0/conv1/Conv"
ELEMENTS = 4096


def chain(*names):
    nodes = [node("Relu", f"T.{n}", f"T.{n + 1}", name=name) for n, name in enumerate(names)]
    return model(nodes, {"T.0": (np.float16, [ELEMENTS])}, outputs=f"T.{len(names)}")


def tile_counts(workload, settings):
    return [op["tiles"]["count"] for op in timing(workload, settings)["ops"]]


def test_each_name_in_the_result_reaches_its_node_alone():
    names = [CONV, CONV.lower(), "a", "a.schedule", "a.schedule.tile", "b..c.", "0", ""]
    proto = chain(*names)
    shown = [op["name"] for op in timing(proto)["ops"]]
    assert shown == [*names[:-1], "T.8"]
    for name in shown:
        wanted = [4 if other == name else 1 for other in shown]
        assert tile_counts(proto, {f"OPS.{name}.Schedule.Tile": 1024}) == wanted
        assert tile_counts(proto, {f"ops.{name}.schedule": {"tile": 1024}}) == wanted


def test_a_scenarios_op_is_not_hidden_by_a_longer_name():
    workload = scenario("relu", [ELEMENTS], name="a")
    workload["ops"].append({"op": "relu", "inputs": "y", "output": "a.schedule"})
    settings = {"ops.a.schedule.tile": 1024, "ops.a.schedule.schedule.tile": 2048}
    assert tile_counts(workload, settings | {"ops.a.schedule.op": "abs"}) == [4, 2]


def test_keys_lie_over_a_whole_table_and_that_over_the_models_schedule():
    settings = {
        "ops.0.schedule.interface.tensors.T.0": "cache",
        f"ops.{CONV}.schedule": {"tile": 512, "interface": "acp"},
        "schedule.buffers": 3,
    }
    own, other = (
        n.schedule for n in open_workload(Request(chain(CONV, "b"), None, settings)).graph.nodes
    )
    assert (own.tile, own.buffers, other.tile, other.buffers) == (512, 3, "fit", 3)
    assert (own.interface.inputs, own.interface.tensors) == ("acp", {"T.0": "cache"})


def test_nodes_and_layers_that_share_a_name_go_by_position(tmp_path):
    topology = tmp_path / "net.csv"
    topology.write_text("Layer,M,N,K\nFC.1,8,8,8\nFC,8,8,8\nFC,8,8,8\n")
    for workload in (chain("FC.1", "FC", "FC"), topology):
        settings = {"ops.FC.1.schedule.buffers": 3, "ops.2.schedule.buffers": 2}
        nodes = open_workload(Request(workload, None, settings)).graph.nodes
        assert [n.schedule.buffers for n in nodes] == [3, None, 2]
        with pytest.raises(tilespad.TilespadError, match=r"a position, as in ops\.1, ops\.2$"):
            timing(workload, {"ops.FC.schedule.buffers": 2})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"ops.{CONV[:-1]}.schedule.tile=64", f"op '{CONV[:-1]}'; did you mean '{CONV}'?"),
        (f"ops.{CONV.lower()}.schedule.tile=64", f"did you mean '{CONV}'?"),
        ("ops.b.1.schedule.tile=64", "unknown op 'b.1'"),
        ("ops.2.schedule.tile=64", "unknown op '2'"),
        ("ops.b.alpha=2", "ops.NAME.schedule and tensors.INPUT.shape alone"),
        ("ops.b.x.schedule.tiel=2", "export the model again"),
        ("ops=2", "export the model again"),
        ("ops.b.schedule=2", "should be a table of keys"),
        ("ops.b.schedule.tiel=64", "op 'b' (relu): schedule.tiel: unknown key 'tiel'; did you"),
        ("ops.b.schedule.plan=graph", "one choice for all ops"),
        ("ops.b.schedule.interface.tensors.t.0=acp", "unknown tensor 't.0'"),
    ],
)
def test_mistakes_stop_every_command(cli, setting, message):
    onnx.save(chain(CONV, "b"), "net.onnx")
    for command, flag in (("run", "--set"), ("explain", "--set"), ("sweep", "--vary")):
        code, _, error = cli(command, "net.onnx", flag, setting)
        assert code == 2
        assert "net.onnx: " in error
        assert message in error


def test_explain_and_sweep_take_a_nodes_schedule(cli):
    onnx.save(chain(CONV, "b"), "net.onnx")
    assert "1024" in cli("explain", "net.onnx", "--set", f"ops.{CONV}.schedule.tile=1024")[
        1
    ].replace(",", "")
    key = f"ops.{CONV}.schedule"
    flags = ["--vary", f'{key}={{tile=256,interface="acp"}},{{}}', "--csv", "points.csv"]
    code, text, _ = cli("sweep", "net.onnx", *flags)
    assert code == 0
    assert '{tile=256,interface="acp"}' in text
    rows = list(csv.DictReader(Path("points.csv").read_text().splitlines()))
    assert [row[key] for row in rows] == ['{"tile": 256, "interface": "acp"}', "{}"]
    wanted = [timing("net.onnx", s) for s in ({key: {"tile": 256, "interface": "acp"}}, {})]
    assert [int(row["cycles.total"]) for row in rows] == [r["cycles"]["total"] for r in wanted]


def test_a_sweep_says_why_a_schedule_had_no_effect():
    nodes = [node("Flatten", "x", "flat"), node("Relu", "flat")]
    proto = model(nodes, {"x": (np.float16, [8, 512])})
    vary = {"ops.flat.schedule.tile": [256, 512], "schedule.buffers": [1, 2]}
    sweep = tilespad.sweep(proto, vary=vary, settings={"ops.y.schedule.buffers": 2}, jobs=1)
    view, overridden = (entry["message"] for entry in sweep.to_dict()["no_effect"])
    assert "op 'flat'" in view
    assert view.endswith("is a view.")
    assert overridden.endswith("each op's own schedule overrides it.")


@pytest.mark.parametrize("table", ["interface.tensors", "Mapping.Buffers"])
def test_tensors_names_keep_their_case_and_dots(table):
    document = {"ops": [{"output": "y"}]}
    paths = [f"ops.y.schedule.{table}.{name}" for name in ("fc.W", "fc.w", "mapping.buffers.x")]
    apply_settings(document, dict.fromkeys(paths, 2))
    outer, inner = table.split(".")
    assert list(document["ops"][0]["schedule"][outer][inner]) == [
        "fc.W",
        "fc.w",
        "mapping.buffers.x",
    ]
    assert spelling(f"Schedule.{table}.fc.W") == f"schedule.{table.lower()}.fc.W"


def test_a_sweep_tells_names_apart_by_case_but_not_keys():
    vary = {"ops.A.schedule.buffers": [1, 2], "ops.a.schedule.buffers": [1]}
    assert len(tilespad.sweep(chain("A", "a"), vary=vary, jobs=1).records) == 2
    with pytest.raises(tilespad.TilespadError, match="is given twice"):
        tilespad.sweep(chain("A", "a"), vary=vary | {"Ops.A.Schedule.Buffers": [3]})


def test_lists_and_tables_go_from_flags_to_labels_and_back():
    key = "ops.y.schedule.mapping"
    texts = ['["m","n","k"]', "[]", '{tile={m=64},unit="vector"}', '{buffers={"fc.W,1"=2}}']
    values = values_of(key, ", ".join(texts))
    assert values[2] == {"tile": {"m": 64}, "unit": "vector"}
    assert value_labels(key, values, 40) == texts
    for value in values:
        assert (
            parsed_value(
                shlex.split(point_command({}, {"settings": {key: value}}))[-1].partition("=")[2]
            )
            == value
        )


def test_long_values_keep_distinct_labels():
    tables = [{"tile": {"m": m, "n": 64}, "order": ["m", "n", "k"]} for m in (32, 64)]
    assert value_labels("key", tables, 24) == ["\u2026,tile.m=32", "\u2026,tile.m=64"]
    lists = [[*pair, "out_channels", "in_channels"] for pair in ("ab", "ba")]
    assert len(set(value_labels("key", lists, 24))) == 2
