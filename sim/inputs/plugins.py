"""Python files that the user names, so that their operators exist. A scenario cannot name one."""

import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tilespad import examples
from tilespad._support.errors import TilespadError, located
from tilespad._support.sources import watch_users_code
from tilespad._support.text import unreadable

# Shipped for users to save and change.
PLUGINS = {path.stem: path for path in sorted(Path(examples.__file__).parent.glob("[!_]*.py"))}


def load_plugin(path: Path) -> None:
    """Run the file as a module."""
    watch_users_code()
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    name = f"_tilespad_plugin_{path.stem}"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with located(str(path)):
        try:
            # Compiled here, since importing would leave a __pycache__ in the user's folder.
            exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
        except TilespadError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == str(path)]
            raise TilespadError(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from error
