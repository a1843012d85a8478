"""`tilespad explain`."""

from argparse import Namespace

from tilespad._cli.arguments import request_from
from tilespad._cli.destinations import printing
from tilespad.reports.wording import printable
from tilespad.sim.explain import explanation
from tilespad.sim.workload import open_workload


def execute(arguments: Namespace) -> None:
    """Print how each op would run."""
    workload = open_workload(request_from(arguments))
    with printing():
        for line in explanation(workload):
            print(printable(line))
