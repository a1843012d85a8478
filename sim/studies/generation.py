"""A prompt and the tokens after it, from a few timed steps of a language model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad._support.schema import Count, Table, checked
from tilespad.sim.inputs import language
from tilespad.sim.inputs.model_settings import popped_model_keys
from tilespad.sim.inputs.workload import Request, Workload, open_workload, origin_of
from tilespad.sim.run.runner import Options, Outcome, Progress, run_workload

_FEW_TOKENS = 1024  # up to which three contexts are sampled, and not five
_CURVE_BATCHES = (1, 4, 16)
_CURVE_CONTEXTS = (1 / 4, 1, 4, 16)  # times the middle one
_FLAGS = {"tokens": "--prompt", "context": "--prompt", "batch": "--batch"}
_COPIED = ("format", "program", "workload", "hardware_name", "precision", "area_mm2")


class Lengths(Table):
    """In tokens, for each of `batch` sequences."""

    prompt: Count
    generate: Count
    batch: Count


class Generation:
    """The prompt gives the first token, and one step each of the others."""

    def __init__(
        self, request: Request, lengths: dict[str, int], progress: Progress | None
    ) -> None:
        if language.config_path(request.workload) is None:
            raise TilespadError(
                f"{origin_of(request.workload)}: not a language model; give a config.json, a folder "
                f"with one, or one of {', '.join(language.MODELS)}"
            )
        for key in popped_model_keys(dict(request.settings)):
            if key in _FLAGS:
                raise TilespadError(
                    f"setting 'model.{key}': llm sets this itself; use {_FLAGS[key]}"
                )
        if request.inputs:
            raise TilespadError("--input: llm computes no values; for logits, use `tilespad run`")
        self._request, self._lengths, self._progress = request, checked(Lengths, lengths), progress
        first, steps = self._lengths.prompt, max(1, self._lengths.generate - 1)
        last = first + steps - 1
        samples = np.linspace(first, last, 3 if steps <= _FEW_TOKENS else 5)
        self._contexts = sorted({round(context) for context in samples})
        self._middle = self._contexts[len(self._contexts) // 2]
        self._results: dict[tuple[int, int, int], dict[str, Any]] = {}
        # The longest, so that bad input is refused before the slow part.
        self.workload: Workload = open_workload(self._step(1, last, self._lengths.batch))
        assert self.workload.model
        # Time stops growing where a window fills, and a straight line would cut that corner.
        if first < (filled := self.workload.model.get("window_tokens", 0) - 1) < last:
            self._contexts = sorted({*self._contexts, filled})

    @property
    def middle_step(self) -> Request:
        """The decoding step that stands for all."""
        return self._step(1, self._middle, self._lengths.batch)

    @property
    def middle_result(self) -> dict[str, Any]:
        """That step's, once the document is made."""
        return self._results[1, self._middle, self._lengths.batch]

    @property
    def phase_results(self) -> dict[str, dict[str, Any]]:
        """The prompt's and that step's."""
        prompt = self._results[self._lengths.prompt, 0, self._lengths.batch]
        return {"prompt": prompt, "decode": self.middle_result}

    def traced(self) -> Outcome:
        """That step, with its commands."""
        return run_workload(open_workload(self.middle_step), Options(values=False, trace=True))

    def document(self, *, with_curves: bool) -> dict[str, Any]:
        """docs/reference/language-models.md describes its keys."""
        prompt, generate, batch = self._lengths.model_dump().values()
        steps = [(prompt, 0, batch), *((1, context, batch) for context in self._contexts)]
        curves = self._curve_steps() if with_curves else []
        first, *decoded = self._run(steps + curves)[: len(steps)]
        middle, last = self.middle_result, decoded[-1]
        seconds = self._mean([result["time_seconds"] for result in decoded])
        joules = self._mean([result["energy_pj"]["total"] for result in decoded]) * 1e-12
        notes = [
            note
            for result in (first, last)
            for note in result["notes"]
            if "safetensors" not in note
        ]
        return {key: middle[key] for key in _COPIED} | {
            "weights": middle.get("weights"),
            "prompt": prompt,
            "generate": generate,
            "batch": batch,
            "first_token_seconds": first["time_seconds"],
            "tokens_per_second": batch / seconds,
            "joules_per_token": joules / batch,
            "total_seconds": first["time_seconds"] + (generate - 1) * seconds,
            "parameters": last["model"]["parameters"],
            "weight_bytes": last["model"]["weight_bytes"],
            "cache_bytes": last["model"]["cache_bytes"],
            "phases": {"prompt": _summary(first), "decode": _summary(middle)},
            "samples": list(map(_summary, decoded)),
            "curves": [_summary(self._results[step]) for step in curves],
            "notes": list(dict.fromkeys([self._sampling_note(), *notes])),
        }

    def _sampling_note(self) -> str:
        listed = ", ".join(f"{context:,}" for context in self._contexts)
        if self._lengths.generate == 1:
            return (
                "The prompt gives the only token, so decoding and the cache are those of a second."
            )
        if len(self._contexts) == 1:
            return f"Decoding is one step, at a context of {listed} token(s)."
        return f"Decoding is sampled at contexts of {listed} tokens, and interpolated between them."

    def _step(self, tokens: int, context: int, batch: int) -> Request:
        sizes = {"model.tokens": tokens, "model.context": context, "model.batch": batch}
        return replace(self._request, settings={**self._request.settings, **sizes})

    def _run(self, steps: Sequence[tuple[int, int, int]]) -> list[dict[str, Any]]:
        for done, step in enumerate(distinct := list(dict.fromkeys(steps))):
            if self._progress:
                self._progress("timing steps", done, len(distinct))
            workload = open_workload(self._step(*step))
            self._results[step] = run_workload(workload, Options(values=False)).result
        return [self._results[step] for step in steps]

    def _curve_steps(self) -> list[tuple[int, int, int]]:
        assert self.workload.model
        longest = max(self._middle, self.workload.model.get("most_tokens", 2**24) - 1)
        contexts = {min(longest, max(1, round(self._middle * times))) for times in _CURVE_CONTEXTS}
        batches = sorted({*_CURVE_BATCHES, self._lengths.batch})
        return [(1, context, batch) for batch in batches for context in sorted(contexts)]

    def _mean(self, sampled: Sequence[float]) -> float:
        every = np.arange(self._contexts[0], self._contexts[-1] + 1)
        return float(np.interp(every, self._contexts, sampled).mean())


def _summary(result: dict[str, Any]) -> dict[str, Any]:
    model, dram = result["model"], result["memories"]["dram"]
    return {key: model[key] for key in ("batch", "tokens", "context")} | {
        "cycles": result["cycles"]["total"],
        "seconds": result["time_seconds"],
        "tokens_per_second": result["tokens_per_second"],
        "joules_per_token": result["energy_pj"]["total"]
        * 1e-12
        / (model["batch"] * model["tokens"]),
        "dram_bytes": dram["read_bytes"] + dram["written_bytes"],
        "matrix_utilisation": result["matrix_utilisation"],
        "bottleneck": result["bottleneck"],
        "bottleneck_reason": result["bottleneck_reason"],
    }
