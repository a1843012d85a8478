"""`tilespad calibrate`."""

from argparse import Namespace
from typing import Any

from tilespad._cli.destinations import Destinations
from tilespad._cli.messages import tell
from tilespad._cli.progress import progress_display
from tilespad._support.errors import TilespadError, located
from tilespad.accel.spec.presets import hardware_with_chain
from tilespad.reports.common.console import plain_console
from tilespad.reports.validation import print_calibration
from tilespad.sim.inputs.schedule_defaults import schedule_defaults
from tilespad.sim.studies.measured import dma_cases
from tilespad.sim.studies.measured.calibration import calibration
from tilespad.sim.studies.measured.cases import Bench
from tilespad.sim.studies.measured.hardware_file import DEFAULT_BASE, hardware_text
from tilespad.sim.studies.measured.kinds import sheets_of
from tilespad.sim.studies.measured.knobs import Knobs
from tilespad.sim.studies.measured.op_calibration import op_calibration
from tilespad.sim.studies.measured.table import measured_in
from tilespad.sim.studies.measured.timed_ops import OpCase


def execute(arguments: Namespace) -> None:
    """Fit the tables, write the hardware file, and print the values and the errors."""
    destinations = Destinations(arguments.json, arguments.out)
    base_name = DEFAULT_BASE if arguments.hardware is None else arguments.hardware
    base, chain = hardware_with_chain(base_name)
    schedule = schedule_defaults(chain.schedules)
    document = _fitted(arguments, Bench(base_name, base))

    def text() -> bytes:
        mark = "fitted" if arguments.fit else "measured"
        return hardware_text(document, base_name, base, schedule, mark).encode()

    destinations.add(arguments.out, text)
    destinations.deliver(document, lambda: print_calibration(plain_console(), document))
    for warning in document["warnings"]:
        tell(f"tilespad: warning: {warning}")


def _fitted(arguments: Namespace, base: Bench) -> dict[str, Any]:
    sheets = sheets_of(arguments.tables)
    if all(kind in dma_cases.KINDS for kind, _ in sheets) and not arguments.fit:
        rows = [row for _, sheet in sheets for row in measured_in(sheet, describes_hardware=False)]
        with located(", ".join(map(str, arguments.tables))):
            return calibration(rows, base.hardware)
    cases: list[OpCase] = []
    for kind, sheet in sheets:
        for case in kind.cases(sheet, None if arguments.hardware is None else base):
            if not isinstance(case, OpCase):
                raise TilespadError(
                    f"{sheet.path}: has no timings of whole ops, which --fit is for. A table of "
                    "transfers or pipelines is calibrated by itself, without --fit"
                )
            cases.append(case)
    with progress_display() as show:
        return op_calibration(cases, Knobs(arguments.fit, base), show)
