"""A model's safetensors, in one file or in shards. A tensor is read only when a run needs it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tilespad._support.errors import TilespadError, quoted
from tilespad._support.sources import note_source
from tilespad.accel.isa.dtypes import NUMPY, Array, Shape
from tilespad.sim.graph.arrays import Source
from tilespad.sim.inputs.language.config import read_json

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
_BUFFERS = (".attn.bias", ".masked_bias", ".inv_freq")  # saved, but computed from the config


class Checkpoint:
    """Empty if the folder has none, or there is no folder."""

    def __init__(self, folder: Path | None, prefix: str) -> None:
        self.files = _files_in(folder) if folder else ()
        self._tensors: dict[str, tuple[Path, str, Shape, str]] = {}
        self._taken: set[str] = set()
        for path in self.files:
            with _opened(path) as file:
                for key in file.keys():  # noqa: SIM118 (it is no mapping)
                    header = file.get_slice(key)
                    entry = path, key, tuple(header.get_shape()), header.get_dtype()
                    self._tensors[key.removeprefix(prefix)] = entry

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def source(self, name: str, shape: Shape) -> Source:
        """A tensor that must have this shape."""
        if name not in self._tensors:
            raise TilespadError(
                f"{self.files[0].name} has no tensor {name!r}; use the config that belongs to it"
            )
        path, key, found, code = self._tensors[name]
        if found != shape or code not in _TYPES:
            raise TilespadError(
                f"{path.name}: {key!r} is {code} {list(found)}, but the config asks for floats of "
                f"{list(shape)}; use the config that belongs to it, or a copy of it without weights"
            )
        self._taken.add(name)

        def load() -> Array:
            dtype = NUMPY[_TYPES[code]]  # which also teaches NumPy the name of bfloat16
            with _opened(path) as file:
                array: Array = file.get_tensor(key).view(dtype)
            return array

        return Source(shape, _TYPES[code], load)

    def unused(self) -> list[str]:
        """The weights that nothing has asked for."""
        return [n for n in self._tensors if n not in self._taken and not n.endswith(_BUFFERS)]


def _files_in(folder: Path) -> tuple[Path, ...]:
    if os.path.isfile(folder / _WHOLE):
        return (folder / _WHOLE,)
    if not os.path.isfile(index := folder / _INDEX):
        return ()
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise TilespadError(f"{index}: has no weight_map; download it again")
    for name in shards.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise TilespadError(f"{index}: the shard {quoted(name)} should be a file beside it")
    return tuple(folder / name for name in sorted(set(shards.values())))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            note_source(path)
            yield file
    except (SafetensorError, OSError, ValueError) as error:
        raise TilespadError(
            f"{path}: missing, truncated or not safetensors ({error}); download it again"
        ) from None
