"""`tilespad calibrate`."""

from argparse import Namespace

from tilespad._cli.destinations import Destinations
from tilespad._support.errors import located
from tilespad.accel.spec.presets import hardware_with_chain
from tilespad.reports.common.console import plain_console, say
from tilespad.reports.validation import print_calibration
from tilespad.sim.inputs.schedule_defaults import schedule_defaults
from tilespad.sim.studies.measured.calibration import calibration
from tilespad.sim.studies.measured.hardware_file import DEFAULT_BASE, hardware_text
from tilespad.sim.studies.measured.table import read_measured


def execute(arguments: Namespace) -> None:
    """Fit the table, write the hardware file, and print the values and the errors."""
    destinations = Destinations(arguments.json, arguments.out)
    destinations.spare([arguments.table])
    base_name = DEFAULT_BASE if arguments.hardware is None else arguments.hardware
    base, chain = hardware_with_chain(base_name)
    schedule = schedule_defaults(chain.schedules)
    rows = read_measured(arguments.table, describes_hardware=False)
    with located(str(arguments.table)):
        document = calibration(rows, base)

    destinations.add(
        arguments.out, lambda: hardware_text(document, base_name, base, schedule).encode()
    )
    destinations.deliver(document, lambda: print_calibration(plain_console(), document))
    for warning in document["warnings"]:
        say(plain_console(stderr=True), f"tilespad: warning: {warning}")
