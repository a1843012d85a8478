"""Digests that are equal from one process to the next: of data, users' code, files and tilespad."""

import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tilespad._support import version
from tilespad._support.text import unreadable

_LAYERS = ("accel", "ops", "tiling", "sim", "reports")
_ATOMS = (type(None), bool, int, float, complex, str)


def digest(value: Any) -> str:
    """Of data, and of a user's function with all that it refers to. Pickles would not repeat."""
    hasher = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no id is used twice
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if type(item) in _ATOMS:
            hasher.update(f"{item!a},".encode())
        elif isinstance(item, bytes | memoryview):
            hasher.update(f"bytes {len(item)}:".encode())
            hasher.update(item)
        elif id(item) in seen:
            hasher.update(f"again {seen[id(item)][0]},".encode())
        else:
            if not isinstance(item, tuple | frozenset | CodeType):  # shared or not by chance
                seen[id(item)] = len(seen), item
            parts = _parts(item)
            hasher.update(f"{type(item).__name__} {len(parts)}:".encode())
            waiting += parts
    return hasher.hexdigest()


def file_digest(path: Path) -> str:
    """Of the file's bytes."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None


def program() -> str:
    """This version and source of tilespad, and the Python that runs it."""
    python = ".".join(map(str, sys.version_info[:2]))
    return f"tilespad {version.VERSION} (source {_SOURCE[:16]}) on Python {python}"


def is_users(module_name: str | None) -> bool:
    """Whether a module is a script, a plugin or a file of the user's rather than a library."""
    name = module_name or ""
    package = name.partition(".")[0]
    if package == "tilespad" or (package in sys.stdlib_module_names and name != "__main__"):
        return False
    if name == "__main__" or name not in sys.modules or name.startswith("_tilespad_plugin_"):
        return True
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and not file.startswith(_libraries())


@cache
def _libraries() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def _parts(item: Any) -> list[Any]:
    """What decides how an object behaves."""
    if isinstance(item, Mapping):
        return [part for pair in item.items() for part in pair]
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, Set):
        return sorted(map(digest, item))
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return [str(item.dtype), item.shape, np.ravel(item).view(np.uint8).data]
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_argcount]
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, ModuleType | type):
        module = item.__module__ if isinstance(item, type) else item.__name__
        if not is_users(module):
            return [item.__name__, *_release(module)]
        members = {k: v for k, v in vars(item).items() if k[:2] != "__" or callable(v)}
        return [members, getattr(item, "__bases__", ())]
    if isinstance(item, property):
        return [item.fget]
    try:
        reduced = item.__reduce_ex__(4)
    except Exception:  # a lock or an open file, say, which holds nothing that a result depends on
        reduced = ""
    if isinstance(reduced, str):  # known by name; a decorator's wrapper is known by what it wraps
        return [reduced, getattr(item, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            cells.append(None)
    scope = function.__globals__
    if not is_users(scope.get("__name__")):
        return [function.__qualname__, cells, *_release(scope["__name__"])]
    used = {name: scope[name] for name in _names(function.__code__) if name in scope}
    defaults = function.__defaults__, function.__kwdefaults__
    # A module that the function imports for itself is not among its globals.
    imported = [
        sys.modules[n] for n in _names(function.__code__) if n in sys.modules and is_users(n)
    ]
    return [function.__code__, defaults, vars(function), cells, used, imported]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _release(module_name: str) -> list[str]:
    package = sys.modules.get(module_name.partition(".")[0])
    return [module_name, str(getattr(package, "__version__", ""))]


def _source_digest() -> str:
    """The same for a checkout, where the layers lie elsewhere, as for an installed copy."""
    hasher = hashlib.sha256()
    for package in ("tilespad", *(f"tilespad.{layer}" for layer in _LAYERS)):
        spec = importlib.util.find_spec(package)
        assert spec is not None
        root = Path(spec.origin or "").parent
        for folder, inner, names in os.walk(root):
            skipped = ("__pycache__", *(_LAYERS if package == "tilespad" else ()))
            inner[:] = sorted(name for name in inner if name not in skipped and name[0] != ".")
            for name in sorted(names):
                if name.endswith((".py", ".toml")) and name[0] != ".":
                    path = Path(folder, name)
                    hasher.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return hasher.hexdigest()


# Taken on import, since it must describe the code that runs, not what an upgrade leaves on disk.
_SOURCE = _source_digest()
