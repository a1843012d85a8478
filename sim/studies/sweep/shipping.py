"""Sending a job to another process, on this machine or a cluster, and answering there.

Only what this program packed is ever unpickled. Replies are plain data.
"""

import contextlib
import copy
import functools
import io
import os
import pickle
import secrets
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilespad._support.errors import TilespadError, located
from tilespad._support.grids import Settings
from tilespad._support.sources import note_source, recording_sources, watch_users_code
from tilespad.ops.language.definition import DEFINED, Operator
from tilespad.sim.studies.sweep.digests import file_digest, is_users, program
from tilespad.sim.studies.sweep.point import Job, Row, Task, described

# Built-in types alone, so that a worker of any version can read `program` and refuse.
Parcel = dict[str, Any]
Reply = dict[str, Any]

_MOST_NAMED = 8
_CACHED_FUNCTION = type(functools.cache(len))
# The working folder and the operators belong to the whole process, which Dask may share out.
_ONE_AT_A_TIME = threading.Lock()
_unpacked: dict[str, tuple[Job, dict[str, Operator]]] = {}


class WorkersUnfit(TilespadError):
    """Other processes cannot run the job, though this one can."""


def packed(job: Job, operators: Mapping[str, Operator], files: Mapping[str, str]) -> Parcel:
    """`files` are the digests that the workers must find, if they may see another file system."""
    return {
        "name": secrets.token_hex(16),
        "program": program(),
        "folder": os.getcwd() if not all(map(os.path.isabs, files)) else None,
        "files": dict(files),
        "job": _pickled((job, {name: _bare(operator) for name, operator in operators.items()})),
    }


def answer(settings: Settings, parcel: Parcel) -> Reply:
    """Run one point, in a worker."""
    try:
        with _ONE_AT_A_TIME, _inside(parcel["folder"]), recording_sources() as sources:
            job, operators = _unpack(parcel)
            DEFINED.update(operators)
            if operators:
                watch_users_code()
            return {"row": job.row(settings), "sources": list(sources)}
    except TilespadError as error:
        return {"unfit" if isinstance(error, WorkersUnfit) else "error": str(error)}
    except MemoryError:
        return {"error": f"at {described(settings)}: out of memory; use fewer --jobs"}
    except Exception:
        return {"bug": f"at {described(settings)}, in a worker:\n{traceback.format_exc()}"}


def row_of(reply: Reply) -> Row:
    """The reply's row, or its failure raised here."""
    for key, kind in (("unfit", WorkersUnfit), ("error", TilespadError), ("bug", RuntimeError)):
        if key in reply:
            raise kind(reply[key])
    for path in reply["sources"]:
        note_source(Path(path))
    return dict(reply["row"])


def deaths_error(deadly: Sequence[Task]) -> TilespadError:
    """For the points whose workers die even when nothing else runs."""
    places = [f"at {described(settings)}" for _, settings in sorted(deadly)]
    if unnamed := len(places[_MOST_NAMED:]):
        places[_MOST_NAMED:] = [f"at {unnamed:,} more"]
    which = "these points" if len(deadly) > 1 else "this point"
    return TilespadError(
        f"{'; '.join(places)}: every worker that tried {which} died, even with no other point "
        f"running, perhaps for lack of memory; give a worker more, or leave {which} out"
    )


def _bare(operator: Operator) -> Operator:
    """Without the schema class that it builds on first use, and can build again."""
    bare = copy.copy(operator)
    for name, value in vars(operator).items():
        if isinstance(value, type):
            del vars(bare)[name]
    return bare


def _pickled(contents: Any) -> bytes:
    """Users' code goes by value: a worker could not import a notebook, and must not run a script."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, _CACHED_FUNCTION) and is_users(item.__module__):
                return functools.cache, (item.__wrapped__,)
            return super().reducer_override(item)

    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if is_users(name) and name not in registered and getattr(module, "__name__", "") == name
    ]
    with contextlib.ExitStack() as stack, io.BytesIO() as file:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(file).dump(contents)
        except Exception as error:
            raise _unsendable(error) from error
        return file.getvalue()


def _unpack(parcel: Parcel) -> tuple[Job, dict[str, Operator]]:
    if parcel["name"] not in _unpacked:
        if parcel["program"] != program():
            raise WorkersUnfit(
                f"a worker runs {program()}, but this is {parcel['program']}; "
                "install the same in both places, and restart whichever is older"
            )
        with _shared_files():
            for path, expected in parcel["files"].items():
                if file_digest(Path(path)) != expected:
                    raise TilespadError(f"{path}: differs from the file here")
        _unpacked.clear()
        try:
            _unpacked[parcel["name"]] = pickle.loads(parcel["job"])
        except Exception as error:
            raise _unsendable(error) from error
    return _unpacked[parcel["name"]]


@contextlib.contextmanager
def _inside(folder: str | None) -> Iterator[None]:
    with _shared_files():
        if folder and not os.path.isdir(folder):
            raise TilespadError(f"{folder}: no such folder")
    with contextlib.chdir(folder) if folder else contextlib.nullcontext():
        yield


def _shared_files() -> contextlib.AbstractContextManager[None]:
    return located("workers need the sweep's files at the same paths, on a shared file system")


def _unsendable(error: Exception) -> WorkersUnfit:
    return WorkersUnfit(
        f"an operator or an input cannot be sent to the workers ({type(error).__name__}: {error}); "
        "keep such objects out of it, or run with --jobs 1"
    )
