"""config.json as a workload, without weights or PyTorch."""

import json

import numpy as np
import pytest
from helpers import timing
from safetensors.numpy import save_file

import tilespad
from tilespad.sim.inputs.workload import Request, open_workload

pytestmark = pytest.mark.usefixtures("hasty_mapper")
TINY = {"model_type": "llama", "vocab_size": 64, "hidden_size": 32, "intermediate_size": 48}
TINY |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        (tmp_path / "config.json").write_text(json.dumps(TINY | changes))
        return tmp_path / "config.json"

    return write


def step(path, values=False, inputs=None, **keys):
    settings = {f"model.{key}": value for key, value in keys.items()}
    return tilespad.run(path, "edge-npu", settings=settings, inputs=inputs, values=values)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("smollm2-135m", 134_515_008),
        ("gpt2", 124_439_808),
        ("qwen2.5-0.5b", 494_032_768),
        ("qwen3-0.6b", 596_049_920),
        ("llama-3-8b", 8_030_261_248),
        ("mistral-7b", 7_241_732_096),
        ("mixtral-8x7b", 46_702_792_704),
    ],
)
def test_the_examples_have_their_published_sizes(name, published):
    workload = open_workload(Request(name, precision="float16"))
    assert (workload.model["parameters"], workload.model["weight_bytes"]) == (
        published,
        2 * published,
    )
    assert workload.is_timed_alone


def test_a_decoded_token_reads_its_weights_and_its_cache_once(config):
    result = step(config(), context=3000, batch=2).to_dict()
    token_bytes = 2 * 2 * 2 * 8 * 2  # sequences, keys and values, heads, size, bytes
    assert result["model"]["cache_bytes"] == 3001 * token_bytes
    assert result["traffic_bytes"]["written"] == token_bytes + 2 * 64 * 2
    read_bytes = result["model"]["weight_bytes"] - 62 * 32 * 2 + 3001 * token_bytes
    assert result["traffic_bytes"]["read"] == pytest.approx(read_bytes, abs=64)
    assert result["tokens_per_second"] == 2 / result["time_seconds"]
    narrow = step(config(), context=3000, batch=2, cache="int8").to_dict()
    assert narrow["model"]["cache_bytes"] == 3001 * token_bytes * (8 + 2) // 16


def test_decoding_a_token_gives_what_the_whole_prompt_does(config):
    path, ids = config(dtype="float32"), {"input_ids": np.arange(14).reshape(2, 7)}
    whole, last = step(path, True, ids), step(path, True, ids, tokens=1)
    assert (last.to_dict()["model"]["context"], last.outputs["logits"].shape) == (6, (2, 1, 64))
    np.testing.assert_allclose(last.outputs["logits"], whole.outputs["logits"], 0, 1e-5)
    assert "weights are seeded" in whole.to_dict()["notes"][0]


def test_a_cache_under_a_window_is_handed_on_with_its_position(config):
    path, ids = config(model_type="mistral", sliding_window=3, dtype="float32"), np.arange(9)

    def run(inputs, **keys):
        settings = {f"model.{key}": value for key, value in keys.items()}
        return tilespad.run(path, inputs=inputs, settings=settings | {"schedule.plan": "ops"})

    before = run({"input_ids": ids[:8]}, tokens=1).outputs
    inputs = {f"past_key_values.0.{x}": before[f"present.0.{x}"] for x in ("key", "value")}
    assert before["present.0.key"].shape == (1, 2, 3, 8)
    with pytest.raises(tilespad.TilespadError, match=r"set model\.context"):
        run(inputs | {"input_ids": ids[8:]})
    found = run(inputs | {"input_ids": ids[8:]}, context=8).outputs["logits"]
    np.testing.assert_allclose(found, run({"input_ids": ids}).outputs["logits"], 0, 1e-5)


def opened(path, precision=None, **keys):
    settings = {f"model.{key}": value for key, value in keys.items()}
    return open_workload(Request(path, settings=settings, precision=precision))


@pytest.mark.parametrize(
    ("keys", "speed"),
    [
        ({}, 16**-0.25),
        ({"rope_theta": 81}, 81**-0.25),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, 16**-0.25 / 2),
    ],
)
def test_settings_reach_the_angles_of_a_newer_config(config, keys, speed):
    path = config(rope_parameters={"rope_type": "default", "rope_theta": 16}, dtype="float32")
    cosines = opened(path, context=1, **keys).graph.sources["cos"].load()
    assert cosines[0, 0, 1] == pytest.approx(np.cos(speed))


def test_settings_reach_the_layers_of_a_newer_config(config):
    path, token_bytes = config(model_type="qwen2", layer_types=["full_attention"]), 2 * 2 * 8 * 2
    assert opened(path, num_hidden_layers=3).model["cache_bytes"] == 3 * token_bytes
    keys = {"context": 99, "sliding_window": 8}
    assert "No layer has a sliding window" in opened(path, **keys).notes[0]
    keys |= {"use_sliding_window": True, "max_window_layers": 0}
    assert opened(path, **keys).model["cache_bytes"] == 8 * token_bytes


@pytest.mark.parametrize("older", [None, "float16"])
def test_the_newer_spelling_of_the_type_wins(config, older):
    path = config(dtype="float32", torch_dtype=older, is_causal=True, no_repeat_ngram_size=3)
    entry = opened(path).model
    assert entry["weight_bytes"] == 4 * entry["parameters"]


def test_an_int8_cache_does_not_undo_the_int8_what_if(config):
    entry = opened(config(), "int8", context=9, cache="int8").model
    assert entry["weight_bytes"] < 1.2 * entry["parameters"]
    assert entry == opened(config(), "int8", context=9).model
    assert (entry["cache"], entry["cache_bytes"]) == ("int8", 10 * 2 * 2 * 8)


def test_settings_outvote_a_checkpoint_and_an_idle_head_is_named(config):
    graph = opened(config(dtype="float32")).graph
    weights = {name: x.load() for name, x in graph.sources.items() if name.endswith(".weight")}
    save_file(weights, config().with_name("model.safetensors"))
    workload = opened(config(), dtype="float16", tie_word_embeddings=True)
    assert workload.model["weight_bytes"] == 2 * workload.model["parameters"]
    assert "lm_head.weight is not read" in workload.notes[0]


@pytest.mark.parametrize(("tokens", "working"), [(1, 2), (2, 4), (40, 8)])
def test_assumed_routing(config, tokens, working):
    """Two tokens leave each of 8 experts idle with a chance of 9 in 16."""
    result = timing(config(model_type="mixtral"), {"model.tokens": tokens})
    rows = [
        op["outputs"][0]["shape"][0] for op in result["ops"] if op["name"].endswith("down_proj")
    ]
    assert rows == [2 * tokens // working] * working
    assert any("Routing is assumed" in note for note in result["notes"])


def test_keys_of_the_step_and_of_the_config_sweep(config):
    vary = {"model.context": [10, 400], "model.num_hidden_layers": [1, 2]}
    plan = {"schedule.plan": "ops"}
    points = tilespad.sweep(config().parent, vary=vary, settings=plan, jobs=1).to_dict()["points"]
    settings = plan | {"model.context": 400}
    alone = tilespad.run(config(num_hidden_layers=2), settings=settings, values=False).to_dict()
    assert points[3]["cycles"] == alone["cycles"]
    assert points[3]["tokens_per_second"] == alone["tokens_per_second"]
    assert len({point["cycles"]["total"] for point in points}) == 4


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"model_type": "gemma2"}, {}, "unknown model_type 'gemma2'.*llama"),
        ({"attn_logit_softcapping": 50}, {}, "attn_logit_softcapping = 50 is not modelled"),
        ({"sliding_window": 8}, {}, "sliding_window = 8 is not modelled for llama"),
        ({"partial_rotary_factor": 0.5}, {}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, {}, "quantization_config.*--weights"),
        ({"rope_scaling": {"type": "longrope"}}, {}, "rope_scaling: unknown rope_type 'longrope'"),
        ({"rope_parameters": {"mrope_section": [2]}}, {}, "mrope_section"),
        ({"hidden_act": "relu2"}, {}, "unknown hidden_act 'relu2'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, {}, "architectures"),
        ({"num_key_value_heads": 3}, {}, "num_key_value_heads should divide.*3 and 4"),
        ({"intermediate_size": None}, {}, "intermediate_size should be a number"),
        ({"architectures": 5}, {}, "architectures is 5"),
        ({"is_causal": False}, {}, "is_causal = .alse is not modelled"),
        ({"partial_rotary_factor": 0}, {}, "partial_rotary_factor = 0"),
        ({"output_multiplier": 0.5}, {}, "output_multiplier"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, {}, "needs max_position_embeddings"),
        (
            {"rope_scaling": {"type": "llama3", "factor": 2, "low_freq_factor": 5}},
            {"max_position_embeddings": 64},
            "low_freq_factor should be below",
        ),
        ({"model_type": "gpt2", "num_key_value_heads": 0, "n_positions": None}, {}, "n_positions"),
        ({"hidden_size": "wide"}, {}, "hidden_size"),
        ({"model_type": "gpt2", "num_key_value_heads": None}, {"context": 1024}, "max_position"),
        ({}, {"contxt": 5}, "model.contxt.*context"),
        ({}, {"tokens": 0}, "model.tokens"),
    ],
)
def test_what_is_not_modelled_is_named(config, changes, keys, message):
    with pytest.raises(tilespad.TilespadError, match=f"config.json: .*{message}"):
        step(config(**changes), **keys)


@pytest.mark.parametrize(
    ("inputs", "keys", "message"),
    [
        ({"input_ids": [[64]]}, {}, "from 0 to 63"),
        ({"input_ids": [[1, 2, 3]]}, {"tokens": 2, "context": 5}, "give the new tokens or all"),
        ({"input_ids": [[1, 2]], "attention_mask": [[0, 1]]}, {}, "padding is not modelled"),
        ({"ids": [[1]]}, {"context": 5}, "unknown input 'ids'"),
        ({"past_key_values.0.key": np.zeros((1, 2, 9, 8))}, {"context": 5}, "holds 9 tokens"),
    ],
)
def test_bad_inputs(config, inputs, keys, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        step(config(), inputs=inputs, **keys)


def test_bad_checkpoints(config):
    weights = config().with_name("model.safetensors")
    save_file({"model.embed_tokens.weight": np.zeros((64, 32), np.float16)}, weights)
    with pytest.raises(tilespad.TilespadError, match=r"no tensor 'layers\.0\.input_layernorm"):
        step(config())
    with pytest.raises(tilespad.TilespadError, match=r"\[64, 32\], but the config asks"):
        step(config(vocab_size=65))
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(tilespad.TilespadError, match="truncated"):
        step(config())


def test_the_commands(cli):
    assert "smollm2-135m  llama: 30 layers of 576" in cli("list", "models")[1]
    flags = "--set", "model.num_hidden_layers=1", "--hardware", "edge-npu"
    code, out, _ = cli("run", "gpt2", *flags)
    assert (code, "tokens a second" in out, "timed alone" in out) == (0, True, True)
    assert (
        "not those that no query sees"
        in cli("explain", "gpt2", *flags, "--set", "model.tokens=1024")[1]
    )


def test_llm_adds_up_the_steps_that_it_samples(config, cli):
    path, plan = config(model_type="mistral", sliding_window=5), {"schedule.plan": "ops"}
    flags = "--prompt", "2", "--generate", "22", "--batch", "2", "--set", "schedule.plan=ops"
    found = json.loads(cli("llm", path, *flags, "--json", "-")[1])
    assert "sampled at contexts of 2, 4, 12, 22" in found["notes"][0]  # the window fills at 4
    prompt, first, full = (
        tilespad.run(path, settings=plan | {"model.batch": 2} | keys, values=False).to_dict()
        for keys in ({"model.tokens": 2}, {"model.context": 2}, {"model.context": 22})
    )
    assert found["first_token_seconds"] == prompt["time_seconds"]
    weights = np.array([1.5, 19.5]) / 21  # the second of 21 steps is halfway between these two
    seconds, pj = weights @ [[x["time_seconds"], x["energy_pj"]["total"]] for x in (first, full)]
    assert found["tokens_per_second"] == pytest.approx(2 / seconds)
    assert found["joules_per_token"] == pytest.approx(pj * 1e-12 / 2)
    assert found["cache_bytes"] == 2 * 5 * 2 * 2 * 8 * 2


@pytest.mark.slow
def test_llm_writes_a_page_a_trace_and_advice(config, cli, tmp_path, monkeypatch):
    flags = "--prompt", "8", "--generate", "1", "--trace", "t.json", "--report", "out", "--advise"
    monkeypatch.setattr("tilespad.reports.folder.FORMATS", ["svg"])  # the others only take time
    code, out, _ = cli("llm", config(max_position_embeddings=20), *flags)
    assert (code, "Decode: The bottleneck" in out, "would help most" in out) == (0, True, True)
    assert "tokens a second" in (tmp_path / "out" / "index.html").read_text()
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["activations"], "not a language model"),
        (["gpt2", "--prompt", "0"], "prompt"),
        (["gpt2", "--prompt", "1000"], "max_position_embeddings of 1,024"),
        (["gpt2", "--set", "model.context=5"], "use --prompt"),
        (["gpt2", "--set", "model={batch=2}"], "use --batch"),
    ],
)
def test_llm_refuses(cli, flags, message):
    code, _, errors = cli("llm", *flags)
    assert (code, message in errors) == (2, True)
