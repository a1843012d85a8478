"""The entry point: run a command, and turn bad input into a message and exit code 2."""

import atexit
import contextlib
import gc
import importlib
import io
import sys
from collections.abc import Iterator, Sequence

from tilespad._cli.messages import tell
from tilespad._cli.parser import build_parser
from tilespad._support.errors import TilespadError
from tilespad._support.sources import recording_sources

_BAD_INPUT, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = build_parser().parse_args(argv)
        with _starting_process() if argv is None else contextlib.nullcontext():
            command = importlib.import_module(f"tilespad._cli.{arguments.command}")
        with recording_sources():
            for path in getattr(arguments, "plugin", ()):
                from tilespad.sim.inputs.plugins import load_plugin

                with contextlib.redirect_stdout(sys.stderr):  # standard output may be for JSON
                    load_plugin(path)
            command.execute(arguments)
    except TilespadError as error:
        tell(f"tilespad: error: {error}")
        return _BAD_INPUT
    except KeyboardInterrupt:
        tell("tilespad: interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return _BROKEN_PIPE
    return 0


@contextlib.contextmanager
def _starting_process() -> Iterator[None]:
    """Spare the garbage collector the modules, which last, and the exit, which frees all anyway."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
