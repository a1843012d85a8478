"""Reading a .pt2 file without torch.export.load, which unpickles parts of it and evaluates others.

The graph is JSON and ordinary weights are raw bytes. The example inputs are a pickle, and stay unread.
"""

import json
import math
import mmap
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize

from tilespad._support.errors import TilespadError, located, quoted
from tilespad._support.sources import note_source
from tilespad._support.text import unreadable
from tilespad.sim.inputs.torch_import.failures import blamed
from tilespad.sim.inputs.torch_import.programs import Program
from tilespad.sim.inputs.torch_import.tensors import StandIns
from tilespad.sim.inputs.torch_import.vetting import IF_TRUSTED, vet

_GRAPH = "models/model.json"
_TABLES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_PICKLES = (
    "data.pkl",
    "data/weights/model.pt",
    "data/constants/model.pt",
    "serialized_state_dict.pt",
    "serialized_state_dict.json",
)
_MOST_JSON_BYTES = 2**30
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_MEND = "save it again with torch.export.save"
_CORRUPT = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError)


def read_program(path: Path) -> Program:
    """The weights are mapped, so that only those that a run needs are ever read."""
    try:
        with path.open("rb") as file, located(str(path)):
            note_source(path)
            if file.read(1) == b"\x80":
                raise TilespadError(f"is a pickle, which is never loaded; {_MEND}")
            try:
                with zipfile.ZipFile(file) as entries:
                    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                    return _Archive(entries, mapped).program()
            except _CORRUPT:
                raise TilespadError(f"corrupt, truncated or not a .pt2 file; {_MEND}") from None
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None


class _Archive:
    def __init__(self, entries: zipfile.ZipFile, mapped: mmap.mmap) -> None:
        self._zip, self._mapped, self._stand_ins = entries, mapped, StandIns()
        # Everything lies in one folder, named after the file as it was first saved.
        self._entries = {e.filename.split("/", 1)[-1]: e for e in entries.infolist()}

    def program(self) -> Program:
        if pickles := [name for name in _PICKLES if name in self._entries]:
            raise TilespadError(
                f"its weights are in the pickle {pickles[0]}, which is never loaded. It comes from "
                "torch.save or an older PyTorch; if you trust it, load it yourself and "
                f"{_MEND}"
            )
        if not self._entries.keys() >= {_GRAPH, *_TABLES}:
            raise TilespadError(f"holds no exported program; {_MEND}")
        with blamed(f"PyTorch {torch.__version__} cannot read it", _MEND):
            weights, constants = map(self._tensors, _TABLES)
            document = self._json(_GRAPH)
            inputs, outputs = vet(document, [*weights, *constants])
            parsed = serialize._dict_to_dataclass(schema.ExportedProgram, document)
            # Given dicts and no examples, rather than bytes, this unpickles nothing.
            exported = serialize.ExportedProgramDeserializer().deserialize(
                parsed, weights, constants, None
            )
        return Program(exported, inputs, outputs)

    def _json(self, name: str) -> Any:
        if self._entries[name].file_size > _MOST_JSON_BYTES:
            raise TilespadError(f"{name} is past the limit of 1 GiB; export a smaller model")
        return json.loads(self._zip.read(self._entries[name]))

    def _tensors(self, table: str) -> dict[str, torch.Tensor]:
        tensors = {}
        for name, entry in self._json(table)["config"].items():
            if entry["use_pickle"] or not entry["path_name"].startswith(("weight_", "tensor_")):
                raise TilespadError(
                    f"{quoted(name)} is stored as a pickle, which is never loaded; export the "
                    f"model with plain tensors or, {IF_TRUSTED}"
                )
            record = f"{table.rpartition('/')[0]}/{entry['path_name']}"
            with located(f"the weight {quoted(name)}"):
                tensors[name] = self._tensor(record, entry["tensor_meta"], entry["is_param"])
        return tensors

    def _tensor(self, record: str, meta: dict[str, Any], is_parameter: bool) -> torch.Tensor:
        dtype = serialize.deserialize_scalar_type(meta["dtype"])
        shape, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
        if record not in self._entries:
            raise TilespadError(f"its data is missing; {_MEND}")
        if self._entries[record].file_size:
            flat = torch.frombuffer(self._bytes(self._entries[record]), dtype=dtype)
            tensor = flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])
        else:  # saved without data, for which PyTorch would make up zeros
            device = "meta" if math.prod(shape) else "cpu"
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        tensor = torch.nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor
        return self._stand_ins.of(tensor) if tensor.is_meta else tensor

    def _bytes(self, entry: zipfile.ZipInfo) -> memoryview:
        lengths = _LOCAL_HEADER.unpack_from(self._mapped, entry.header_offset)
        start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if entry.compress_type != zipfile.ZIP_STORED or start % 16:  # zipped again by another tool
            return memoryview(bytearray(self._zip.read(entry)))
        return memoryview(self._mapped)[start : start + entry.file_size]
