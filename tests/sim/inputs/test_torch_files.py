""".pt2 files: ordinary ones run, and nothing in any of them is unpickled or evaluated."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from torch_models import as_array, imported, module_of, timing

import tilespad
from tilespad import TilespadError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hasty_mapper")]

GRAPH, EXAMPLES = "models/model.json", "data/sample_inputs/model.pt"
WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
MARK = "open('ran', 'w').close()"  # what a file's code would do, in the test's own folder


class Marking:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def net(device="cpu"):
    torch = imported("torch")

    def forward(self, x, y, mode="sum"):
        z = self.fc(x).relu() * self.gain + y
        return {"scores": z, "flat": z.reshape(x.shape[0] * 2, -1)}

    gain = torch.nn.Buffer(torch.rand(8, device=device)[::2], persistent=False)
    return module_of(forward, fc=torch.nn.Linear(8, 4, device=device), gain=gain)


def save(model, path, device="cpu", mode="sum"):
    torch = imported("torch")
    batch = {0: torch.export.Dim("batch", max=64)}
    args = torch.ones(3, 8, device=device), torch.ones(3, 4, device=device), mode
    torch.export.save(torch.export.export(model, args, dynamic_shapes=(batch, batch, None)), path)
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = net()
    return model, save(model, tmp_path_factory.mktemp("saved") / "net.pt2")


@pytest.fixture(autouse=True)
def nothing_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not Path("ran").exists()


def test_an_output_never_replaces_the_file(saved, cli):
    code, _, err = cli("run", saved[1], "--json", saved[1])
    assert (code, "would overwrite an input" in err) == (2, True)


def edited(path, changes):
    """A compressed copy. A change is the new bytes, or a function that edits the parsed JSON."""
    with zipfile.ZipFile(path) as old:
        entries = {name.split("/", 1)[1]: old.read(name) for name in old.namelist()}
    for name, change in changes.items():
        if callable(change):
            change(document := json.loads(entries[name]))
            change = json.dumps(document)
        entries[name] = change
    with zipfile.ZipFile("edited.pt2", "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in entries.items():
            new.writestr(f"edited/{name}", data)
    return "edited.pt2"


def replaced(old, new):
    def change(document):
        text = json.dumps(document)
        assert re.search(old, text)
        document.update(json.loads(re.sub(old, lambda _: new, text)))

    return change


def test_a_file_runs_at_any_batch_in_its_range_from_the_command_line(saved, cli):
    (model, path), torch = saved, imported("torch")
    x, y = torch.randn(5, 8), torch.randn(5, 4)
    np.save("x.npy", x.numpy())
    np.save("y.npy", y.numpy())
    flags = "--input", "x=x.npy", "--input", "y=y.npy", "--save-outputs", "out.npz"
    code, _, err = cli("run", path, *flags)
    assert (code, err) == (0, "Wrote out.npz\n")
    with np.load("out.npz") as outputs:
        for name, wanted in model(x, y).items():
            np.testing.assert_allclose(outputs[name], as_array(wanted), atol=1e-6)
    code, out, _ = cli("explain", path)
    assert (code, "fc/Gemm" in out) == (0, True)
    code, out, _ = cli("sweep", path, "--vary", "tensors.x.shape=2x8,64x8", "--json", "-")
    small, large = (point["cycles"]["total"] for point in json.loads(out)["points"])
    assert small < large
    code, _, err = cli("run", path, "--shape", "x=65x8")
    assert (code, "at most 64" in err) == (2, True)


def test_a_file_saved_without_data_is_timed_and_never_given_zeros(saved):
    path = save(net("meta"), "meta.pt2", "meta")
    assert timing(tilespad.run(path, values=False)) == timing(tilespad.run(saved[1]))
    with pytest.raises(TilespadError, match=r"meta\.pt2: .* is on the meta device"):
        tilespad.run(path)


def test_examples_guards_and_structures_are_never_loaded(saved, monkeypatch):
    torch, sympy = imported("torch"), imported("sympy")
    Path("marking.py").write_text(MARK)
    monkeypatch.syspath_prepend(".")

    def change(document):
        document["guards_code"] = [MARK]
        call = document["graph_module"]["module_call_graph"][0]["signature"]
        version, spec = json.loads(call["out_spec"])
        factory = {"default_factory_module": "marking", "default_factory_name": "x"}
        context = factory | {"dict_context": ["scores", "flat"]}
        spec |= {"type": "collections.defaultdict", "context": context}
        call["out_spec"] = json.dumps([version, spec])

    text = f"'\"+str({MARK})+\"'\n{MARK}"
    path = save(saved[0], "text.pt2", mode=text)
    path = edited(path, {EXAMPLES: pickle.dumps(Marking()), GRAPH: change})
    calls = []
    for owner, name in (
        (torch, "load"),
        (pickle, "load"),
        (pickle, "loads"),
        (sympy.parsing.sympy_parser, "eval_expr"),
    ):
        monkeypatch.setattr(owner, name, lambda *args, **_: calls.append(args))
    result = tilespad.run(path)
    assert not calls
    assert list(result.outputs) == ["scores", "flat"]
    assert any("'x', 'y' is made up" in note for note in result.to_dict()["notes"])


def entry(**keys):
    return lambda document: next(iter(document["config"].values())).update(keys)


SIZE, RELU = r"Symbol\('s\d+', [^)]*\)", r"torch\.ops\.aten\.relu\.default"
REFUSED = {
    "weight": (WEIGHTS, entry(use_pickle=True), "stored as a pickle"),
    "object": (CONSTANTS, entry(path_name="opaque_obj_0"), "stored as a pickle"),
    "old weights": ("data/weights/model.pt", pickle.dumps(Marking()), "in the pickle"),
    "size": (GRAPH, replaced(SIZE, MARK), "not plain arithmetic"),
    "text in a size": (GRAPH, replaced(SIZE, f'Add(\\"{MARK}\\", 1)'), "not plain arithmetic"),
    "function": (GRAPH, replaced(RELU, "torch.os.getcwd"), "calls 'torch.os.getcwd'"),
    "reading files": (GRAPH, replaced(RELU, "torch.ops.aten.from_file.default"), "calls"),
    "name": (GRAPH, replaced('"mode"', f'"mode={MARK}"'), "has the name"),
    "path": (GRAPH, replaced(r'"fc\.bias"', '"fc.__class__.bias"'), "has the name"),
    "short weight": ("data/weights/weight_0", b"1234", "cannot read it"),
    "bad JSON": (GRAPH, b"{", "cannot read it"),
    "later format": (GRAPH, replaced(r'"major": \d+', '"major": 99'), "cannot read it"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_code_and_damage_are_refused_in_a_line(case, saved, cli):
    name, change, message = REFUSED[case]
    code, _, err = cli("run", edited(saved[1], {name: change}))
    assert code == 2
    assert re.fullmatch(f"tilespad: error: edited.pt2: .*{message}.*\n", err)


def test_other_files_are_refused(saved):
    imported("torch").save(Marking(), "checkpoint.pt2")
    Path("pickle.pt2").write_bytes(pickle.dumps(Marking()))
    Path("cut.pt2").write_bytes(saved[1].read_bytes()[:1000])
    Path("empty.pt2").touch()
    for name, message in {
        "checkpoint": "never loaded",
        "pickle": "never loaded",
        "cut": "truncated",
        "empty": "truncated",
        "absent": "[Nn]o such file",
    }.items():
        with pytest.raises(TilespadError, match=rf"{name}\.pt2: .*{message}"):
            tilespad.run(f"{name}.pt2")


def test_the_manuals_example_runs():
    imported("torch")
    page = (ROOT / "docs/reference/pytorch.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
    assert Path("model.pt2").exists()
