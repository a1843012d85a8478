"""`tilespad list`."""

import textwrap
from argparse import Namespace

from tilespad._cli.destinations import printing
from tilespad._support.errors import TilespadError, unknown
from tilespad._support.schema import lowered
from tilespad.accel.spec.presets import PRESETS
from tilespad.accel.spec.presets.listing import resolved_text
from tilespad.ops.library.catalog import all_operators, operator_named
from tilespad.reports.common.wording import printable
from tilespad.sim.inputs.workload import EXAMPLES


@printing()
def execute(arguments: Namespace) -> None:
    """List names with a line each, or print one entry in full."""
    if arguments.what == "ops":
        for operator in [operator_named(arguments.name)] if arguments.name else all_operators():
            print(printable(operator.usage))
            types = f" Takes {', '.join(operator.types)}." if arguments.name else ""
            for line in textwrap.wrap(printable(operator.summary + types), 76):
                print(f"    {line}")
        return
    what, files = ("preset", PRESETS) if arguments.what == "hardware" else ("example", EXAMPLES)
    if arguments.name is None:
        for name, path in files.items():
            summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
            print(f"{name:<{max(map(len, files))}}  {summary}")
    elif (name := lowered(arguments.name)) not in files:
        raise TilespadError(unknown(what, arguments.name, files))
    elif what == "preset":
        print(resolved_text(name), end="")
    else:
        print(files[name].read_text(encoding="utf-8"), end="")
