import json

import pytest
from pages import NAMES, awkward

import tilespad
from tilespad._cli.main import main


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with run.json, other.json and sweep.json, whose ops have awkward names."""
    folder = tmp_path_factory.mktemp("saved")
    run = tilespad.run(awkward()).to_dict()
    advice = {"settings": {"hardware.cores": 2}, "cycles": 9, "speedup": 1.5, "energy_pj": 7.0}
    run |= {"notes": [NAMES[0]], "advice": [{"change": NAMES[3], **advice}]}
    (folder / "run.json").write_text(json.dumps(run))
    tilespad.run(awkward(), settings={"schedule.staging": "in-place"}).save(folder / "other.json")
    vary = {f"ops.{NAMES[0]}.schedule.tile": [9, 64, 1024]}
    tilespad.sweep(awkward(), vary=vary, values=True, jobs=1).save(folder / "sweep.json")
    return folder


@pytest.fixture(scope="session")
def reports(saved):
    """The same folder, with the reports run/, sweep/ and comparison/."""
    inputs = {"run": ["run"], "sweep": ["sweep"], "comparison": ["run", "other"]}
    for out, names in inputs.items():
        files = [str(saved / f"{name}.json") for name in names]
        assert main(["report", *files, "--out", str(saved / out)]) == 0
    return saved
