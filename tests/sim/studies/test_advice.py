import json

import tilespad


def test_each_piece_of_advice_gives_the_cycles_that_it_promises(cli):
    result = json.loads(cli("run", "broadcast", "--timing-only", "--advise", "--json", "-")[1])
    advice = result["advice"]
    assert [entry["cycles"] for entry in advice] == sorted(entry["cycles"] for entry in advice)
    assert advice[0]["settings"] == {"schedule.interface": "acp"}  # flushes are smv's bottleneck
    for entry in advice:
        changed = tilespad.run("broadcast", settings=entry["settings"], values=False).to_dict()
        assert entry["cycles"] == changed["cycles"]["total"] < result["cycles"]["total"]
