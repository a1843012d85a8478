"""What `schedule.plan = "graph"` promises, on graphs small enough to count by hand."""

import re

import numpy as np
import pytest
from helpers import scenario, timing

import tilespad
from tilespad._support.errors import InvariantError
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.plan.whole_graph import hazards, space
from tilespad.sim.studies.explain import explanation

GRAPH = {"schedule.plan": "graph"}
UNFUSED = GRAPH | {"schedule.fuse": False}
TUNED = {"schedule.staging": "in-place", "schedule.fuse": True, "schedule.tile": "best"}
ONE_CORE = {"hardware.cores": 1}


def shared(size_bytes, **keys):
    table = {"shared": True, "bytes": size_bytes, "bytes_per_cycle": 256, **keys}
    return {"hardware.sram.global": table}


def op(kind, inputs, output, **attributes):
    return {"op": kind, "inputs": inputs.split(), "output": output, **attributes}


def chain(elements, *kinds):
    ops = [op(kind, f"t{n}", f"t{n + 1}") for n, kind in enumerate(kinds)]
    return {"tensors": {"t0": {"shape": [elements]}}, "ops": ops}


def layers(rows, width, count):
    weights = {"shape": [width, width], "constant": True, "scale": width**-0.5}
    tensors = {"t0": {"shape": [rows, width]}} | {f"w{n}": weights for n in range(count)}
    ops = [op("matmul", f"t{n} w{n}", f"t{n + 1}") for n in range(count)]
    return {"tensors": tensors, "ops": ops}


def dram_bytes(result):
    return [result["memories"]["dram"][key] for key in ("read_bytes", "written_bytes")]


def work_of(entry):
    return entry["start_cycle"], entry["span"][1]


def overlap(one, other):
    return min(work_of(one)[1], work_of(other)[1]) - max(work_of(one)[0], work_of(other)[0])


@pytest.mark.parametrize("where", [ONE_CORE, shared("1 MiB"), {}], ids=["own", "shared", "shards"])
def test_intermediates_never_reach_the_dram(where):
    workload = chain(2**15, "tanh", "sigmoid", "tanh")
    result = timing(workload, UNFUSED | where, "ascend-mini")
    # Where two ops share a tensor out differently, the few elements between them change cores.
    spare = 0 if where else 0.05
    assert dram_bytes(result) == pytest.approx([2**16, 2**16], rel=spare)
    assert result["memories"]["dram"]["peak_bytes"] == pytest.approx(2**17, rel=spare)
    assert all(len(entry["cores"]) == result["hardware"]["cores"] for entry in result["ops"])
    assert (
        dram_bytes(timing(workload, TUNED | {"schedule.fuse": False}, "ascend-mini"))
        == [3 * 2**16] * 2
    )


def test_a_tensor_larger_than_the_sram_stays_in_part():
    settings = UNFUSED | shared(2**20) | {"hardware.scratchpad.bytes": "16 KiB"}
    workload = chain(2**21, "relu", "neg")
    result = tilespad.run(workload, "ascend-mini", settings=settings)
    memories = result.to_dict()["memories"]
    assert memories["dram"]["written_bytes"] == 2**22 + 3 * 2**20
    assert memories["global"]["peak_bytes"] == 2**20
    assert (
        result.outputs["t2"].tobytes()
        == tilespad.run(workload, "ascend-mini").outputs["t2"].tobytes()
    )


@pytest.mark.parametrize(
    "where", [ONE_CORE | {"hardware.scratchpad.bytes": "2 MiB"}, shared("2 MiB")]
)
def test_weights_arrive_while_earlier_ops_run(where):
    result = timing(layers(384, 384, 4), GRAPH | where, "ascend-mini")
    # Nothing hides the first op's loads, so its cores may each read one factor for themselves.
    assert 6 <= sum(dram_bytes(result)) / (2 * 384**2) <= 5 + result["hardware"]["cores"]
    for earlier, later in zip(result["ops"][1:], result["ops"][2:], strict=False):
        assert later["span"][0] < earlier["span"][1] <= later["start_cycle"]


def test_the_host_runs_its_op_beside_the_cores():
    tensors = {"wide": {"shape": [20_000], "dtype": "float64"}, "x": {"shape": [2**17]}}
    ops = [op("exp", "wide", "e"), op("cast", "e", "c", to="float32"), op("gelu", "x", "g")]
    result = timing({"tensors": tensors, "ops": ops}, GRAPH, "ascend-mini")
    on_host, _, on_cores = result["ops"]
    assert on_host["placement"] == "host"
    assert overlap(on_host, on_cores) > 0.9 * min(
        b - a for a, b in map(work_of, (on_host, on_cores))
    )


def test_branches_that_would_split_poorly_get_a_core_each():
    tensors = {name: {"shape": [1, 20_000]} for name in "abcd"}
    workload = {"tensors": tensors, "ops": [op("softmax", name, name * 2) for name in tensors]}
    one, four = (timing(workload, GRAPH | {"hardware.cores": n}, "ascend-mini") for n in (1, 4))
    assert sorted(entry["cores"] for entry in four["ops"]) == [[0], [1], [2], [3]]
    assert four["cycles"]["total"] < 0.5 * one["cycles"]["total"]


def test_idle_cores_count():
    conv = scenario("conv", (1, 256, 14, 14), (256, 256, 3, 3), padding="same")
    fast = GRAPH | {"hardware.memory.gigabytes_per_second": 400}
    one, four = (timing(conv, fast | {"hardware.cores": n}, "ascend-mini") for n in (1, 4))
    assert four["cycles"]["total"] < one["cycles"]["total"] / 3
    useful = 256 * 14 * 14 * 256 * 9
    assert four["matrix_utilisation"] == pytest.approx(useful / 4 / 4096 / four["cycles"]["total"])


@pytest.mark.parametrize("preset", ["smv", "ascend-mini"])
@pytest.mark.parametrize(
    "workload",
    [
        scenario("matmul", (300, 500), (500, 200)),
        scenario("add", (200, 301), (301,)),
        scenario("max_pool", (1, 8, 57, 57), kernel=3, stride=2),
    ],
    ids=lambda workload: workload["ops"][0]["op"],
)
@pytest.mark.slow
def test_one_op_is_as_quick_as_the_best_tile_makes_it(workload, preset):
    graph, tuned = (timing(workload, s, preset)["cycles"]["total"] for s in (GRAPH, TUNED))
    assert graph <= 1.03 * tuned


def test_with_every_choice_bound_one_op_takes_what_it_does_alone():
    bound = {"schedule.tile": 2048, "schedule.buffers": 2, "schedule.staging": "copy"}
    alone, planned = (timing(scenario("tanh", (9, 1001)), bound | plan) for plan in ({}, GRAPH))
    for key in ("cycles", "units", "energy_pj", "memories"):
        assert planned[key] == alone[key]


def test_keys_that_the_user_sets_bind_the_planner():
    workload = chain(2**15, "tanh", "sigmoid")
    free = timing(workload, GRAPH | shared("1 MiB"), "ascend-mini")
    assert [free["schedule"][key] for key in ("tile", "buffers", "staging", "fuse")] == ["auto"] * 4
    assert free["ops"][1]["placement"] == "fused"
    again = timing(workload | {key: free[key] for key in ("hardware", "schedule")})
    assert again["cycles"] == free["cycles"]

    bound = UNFUSED | {
        "schedule.tile": 1024,
        "schedule.buffers": 3,
        "ops.t2.schedule.staging": "copy",
    }
    first, second = timing(workload, bound | shared("1 MiB"), "ascend-mini")["ops"]
    assert (first["tiles"]["shape"], first["tiles"]["buffers"]) == ([1, 1024], 3)
    assert first["cycles"]["finalization"] == 0 < second["cycles"]["finalization"]


def test_a_fusion_that_repeats_its_passes_comes_apart():
    workload = chain(2000, *["softmax"] * 6)
    auto, fused = (
        timing(workload, GRAPH | {"schedule.fuse": f}, "edge-npu") for f in ("auto", True)
    )
    assert auto["cycles"]["total"] < 0.6 * fused["cycles"]["total"]


@pytest.mark.parametrize("plan", ["ops", "graph"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hardware.sram.l0c.holds": "vectors"}, r'holds "accumulators" \(\d+ bytes or more\)'),
        (
            {"hardware.sram.l0c.bytes": 8},
            r"\(\d+ in all\), and sram.l0c has 8 bytes.*sram.l0c.bytes",
        ),
        ({"hardware.sram.l1.bytes": 40}, r"\(\d+ in all\), and sram.l1 has 40 bytes"),
    ],
)
def test_a_lack_of_room_names_the_memory_and_the_size(plan, settings, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(layers(8, 32, 1), settings | {"schedule.plan": plan}, "ascend-310")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule.interface": "acp"}, 'set schedule.plan = "ops"'),
        ({"ops.t1.schedule.plan": "ops"}, "one choice for all ops"),
    ],
)
def test_what_a_graph_cannot_do_is_refused(settings, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(layers(8, 32, 1), settings, "ascend-310")


def _forgets_lifetimes(monkeypatch):
    monkeypatch.setattr(space.Space, "reserve", lambda *_: None)
    monkeypatch.setattr(space.Space, "cancel", lambda *_: None)


def _overrates_the_memory(monkeypatch):
    def gaps(self, memory, *rest, gaps=space.Space.gaps):
        return gaps(self, memory._replace(size_bytes=2 * memory.size_bytes), *rest)

    monkeypatch.setattr(space.Space, "gaps", gaps)


def _forgets_hazards(monkeypatch):
    def touches(*arguments, touches=hazards._touches):
        return (found for found in touches(*arguments) if found[0][0] != "global")

    monkeypatch.setattr(hazards, "_touches", touches)


@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (_forgets_lifetimes, "overlaps the live bytes of"),
        (_overrates_the_memory, "is overfull"),
        (_forgets_hazards, "is read before it is written|overlaps the live bytes of"),
    ],
)
def test_a_planted_bug_trips_the_checks(plant, message, values, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(InvariantError, match=message):
        tilespad.run(
            layers(256, 128, 8), "ascend-mini", settings=UNFUSED | shared("192 KiB"), values=values
        )


def test_explain_says_where_each_tensor_lives(cli):
    with open("chain.toml", "w") as file:
        file.write("[tensors]\nt0.shape = [4096]\n")
        for n, kind in enumerate(["tanh", "sigmoid"]):
            file.write(f'[[ops]]\nop = "{kind}"\ninputs = ["t{n}"]\noutput = "t{n + 1}"\n')
    code, out, _ = cli(
        "explain", "chain.toml", "--hardware", "edge-npu", "--set", "schedule.fuse=false"
    )
    assert code == 0
    assert out.splitlines()[-3:] == [
        "  t0  dram, from the start to t1",
        "  t1  scratchpad bytes 0..8192 of core 0, from t1 to t2",
        "  t2  dram, from t2 to the end",
    ]


@pytest.mark.parametrize(
    ("kinds", "settings", "cause"),
    [
        (["relu", "neg"], {}, "host copies"),
        (["relu", "neg", "abs"], {"schedule.staging": "in-place"}, "round trips"),
        (["relu"], {}, None),
        (["gelu", "gelu"], {"schedule.staging": "in-place"}, None),
        (["relu", "neg"], GRAPH, None),
    ],
)
def test_a_run_that_is_mostly_copies_or_round_trips_says_so(kinds, settings, cause):
    hint = timing(chain(2**18, *kinds), settings, "ascend-mini").get("hint")
    assert (cause in hint and "schedule.plan=graph" in hint) if cause else hint is None


def test_a_strided_pointwise_convolution_skips_the_rows_it_never_reads():
    x, w = (
        np.random.default_rng(0).integers(-3, 4, s).astype("float16")
        for s in ((1, 8, 9, 32), (4, 8, 1, 1))
    )
    workload = {"ops": [op("conv", "x w", "y", stride=2)]}
    result = tilespad.run(
        workload, "edge-npu", inputs={"x": x, "w": w}, settings={"schedule.overlap": False}
    )
    assert (
        result.outputs["y"].tolist()
        == np.einsum("nchw,kc->nkhw", x[..., ::2, ::2], w[..., 0, 0]).tolist()
    )
    assert dram_bytes(result.to_dict())[0] == 2 * (8 * 5 * 31 + w.size)


@pytest.mark.parametrize("bound", [{"schedule.staging": "copy"}, {"schedule.interface": "cache"}])
def test_the_hints_flags_do_what_it_says(bound):
    workload = chain(2**18, "relu", "neg")
    slow = timing(workload, bound, "ascend-mini")
    flags = dict(re.findall(r"--set (\S+)=(\w+)", slow["hint"]))
    quick = timing(workload, bound | flags, "ascend-mini")
    assert dram_bytes(quick) == [2**19, 2**19]
    assert quick["cycles"]["total"] < slow["cycles"]["total"] / 4


def test_the_size_that_an_error_asks_for_is_the_least_that_works():
    conv = scenario("conv", (1, 16, 8, 8), (16, 16, 3, 3))
    with pytest.raises(tilespad.TilespadError, match=r"\(32 in all\), and sram.l0c has 31 bytes"):
        timing(conv, {"hardware.sram.l0c.bytes": 31}, "ascend-310")
    assert timing(conv, {"hardware.sram.l0c.bytes": 32}, "ascend-310")["cycles"]["total"]


def test_a_long_stream_keeps_the_dram_busy():
    result = timing(chain(2**24, "relu"), {"hardware.memory.device": "flat"}, "edge-npu")
    assert result["cycles"]["total"] < 1.01 * 2 * 2**25 / 25.6


def test_a_dram_that_the_host_and_the_cores_fill_together_is_the_bottleneck():
    tensors = {"x": {"shape": [2**21]}, "wide": {"shape": [2**19], "dtype": "float64"}}
    workload = {"tensors": tensors, "ops": [op("relu", "x", "y"), op("neg", "wide", "z")]}
    result = timing(workload, hardware="edge-npu")
    assert result["units"]["memory"]["busy_cycles"] == 2**24 / 25.6
    assert result["bottleneck"] == "memory"


def test_launches_that_the_cores_wait_for_are_the_bottleneck():
    tensors = {name: {"shape": [256]} for name in "abcdefgh"}
    workload = {"tensors": tensors, "ops": [op("relu", name, name * 2) for name in tensors]}
    result = timing(workload, {"hardware.host.launch_cycles": 300}, "ascend-910")
    assert "mostly launching kernels" in result["bottleneck_reason"]


def test_a_note_owns_up_when_factors_are_read_many_times_over():
    settings = {"hardware.sram.global.bytes": "64 KiB", "hardware.sram.l1.bytes": "64 KiB"}
    result = timing(layers(512, 512, 1), settings, "ascend-310")
    times = dram_bytes(result)[0] / 2**20
    assert result["notes"][0].startswith(f"The DRAM was read {times:.1f} times over.")


def test_explain_lists_every_piece_of_a_scattered_home():
    workload = layers(1024, 64, 1)
    for n, shape in enumerate([(64, 192), (192, 320), (320, 128), (128, 448), (448, 96)], 1):
        workload["tensors"][f"w{n}"] = {"shape": shape, "constant": True}
        workload["ops"].append(op("matmul", f"t{n} w{n}", f"t{n + 1}"))
    opened = open_workload(Request(workload, "ascend-mini", UNFUSED | shared("1400 KiB")))
    counts = []
    for name, where in re.findall(
        r"^  (w\d) .*fetched into (.*)", "\n".join(explanation(opened)), re.M
    ):
        ranges = re.findall(r"(\d+)\.\.(\d+)", where)
        rows, columns = workload["tensors"][name]["shape"]
        assert sum(int(end) - int(start) for start, end in ranges) == 2 * rows * columns
        counts.append(len(ranges))
    assert max(counts) > 1
