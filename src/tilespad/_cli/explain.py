"""`tilespad explain`."""

from argparse import Namespace

from tilespad._cli.arguments import request_from
from tilespad._cli.destinations import printing
from tilespad.reports.common.wording import printable
from tilespad.sim.inputs.workload import open_workload
from tilespad.sim.studies.explain import explanation


def execute(arguments: Namespace) -> None:
    """Print how each op would run."""
    workload = open_workload(request_from(arguments))
    with printing():
        for line in explanation(workload):
            print(printable(line))
