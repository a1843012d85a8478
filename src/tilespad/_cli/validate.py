"""`tilespad validate`."""

from argparse import Namespace

from tilespad._cli.destinations import Destinations
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.reports.common.console import plain_console
from tilespad.reports.validation import print_errors, validation_figure
from tilespad.sim.studies.measured.table import read_measured
from tilespad.sim.studies.measured.validation import rig_hardware, validation


def execute(arguments: Namespace) -> None:
    """Replay the tables and print the error by group."""
    destinations = Destinations(arguments.json, folder=arguments.report)
    destinations.spare([*arguments.tables, arguments.hardware])
    is_rig = arguments.hardware is None
    hardware = rig_hardware() if is_rig else resolve_hardware(arguments.hardware)
    rows = [
        row for path in arguments.tables for row in read_measured(path, describes_hardware=is_rig)
    ]
    document = validation(rows, hardware)

    def report() -> dict[str, bytes]:
        from tilespad.reports.common.style import rendered

        return {"validation.png": rendered(validation_figure(document), "png")}

    destinations.add_folder(report)
    destinations.deliver(document, lambda: print_errors(plain_console(), document["groups"]))
