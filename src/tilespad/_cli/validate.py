"""`tilespad validate`."""

from argparse import Namespace

from tilespad._cli.destinations import Destinations
from tilespad._cli.progress import progress_display
from tilespad.reports.common.console import plain_console
from tilespad.reports.validation import print_validation, validation_figure
from tilespad.sim.studies.measured.validation import validated


def execute(arguments: Namespace) -> None:
    """Replay the tables and print the error by group."""
    destinations = Destinations(arguments.json, folder=arguments.report)
    with progress_display() as show:
        document = validated(
            arguments.tables, arguments.hardware, only_held_out=arguments.held_out, progress=show
        )

    def report() -> dict[str, bytes]:
        from tilespad.reports.common.style import rendered

        return {"validation.png": rendered(validation_figure(document), "png")}

    destinations.add_folder(report)
    destinations.deliver(document, lambda: print_validation(plain_console(), document))
