import json

FUSED = """
schedule.fuse = true
tensors = { a.shape = [256], b.shape = [256] }
ops = [
    { op = "add", inputs = ["a", "b"], output = "sum" },
    { op = "gelu", inputs = ["sum"], output = "act" },
]
"""


def test_a_groups_cycles_error_and_cause_stand_under_all_its_names(cli, tmp_path):
    (tmp_path / "s.toml").write_text(FUSED)
    lines = cli("run", "s.toml", "--trace", "t.json")[1].splitlines()
    named = [line for line in lines if line.lstrip().startswith("sum")]
    assert len(named) == 3
    assert all(line.lstrip().startswith("sum + act") for line in named)
    assert "add + gelu" in named[0]
    slices = [
        e for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if e["ph"] == "X"
    ]
    assert {e["name"] for e in slices if "owned_cycles" in e["args"]} == {"sum + act"}
    assert {e["args"]["op"] for e in slices if "owned_cycles" not in e["args"]} == {"sum + act"}
