"""`tilespad accuracy`."""

from argparse import Namespace

from tilespad._cli.arguments import settings_from
from tilespad._cli.destinations import Destinations
from tilespad.reports.common.console import plain_console
from tilespad.reports.every_input import print_kernels
from tilespad.sim.studies.every_input import on_every_input


def execute(arguments: Namespace) -> None:
    """Run each kernel on every value, and print its cycles and its error."""
    destinations = Destinations(arguments.json, folder=arguments.report)
    document, curves = on_every_input(
        arguments.ops,
        arguments.hardware,
        settings_from(arguments),
        arguments.dtype,
        arguments.within,
    )

    def report() -> dict[str, bytes]:
        from tilespad.reports.folder import accuracy_files

        return accuracy_files(document, curves)

    destinations.add_folder(report)
    destinations.deliver(document, lambda: print_kernels(plain_console(), document))
