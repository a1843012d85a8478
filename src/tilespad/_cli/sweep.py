"""`tilespad sweep`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

from tilespad._cli.arguments import pairs, request_from
from tilespad._cli.destinations import Destinations
from tilespad._cli.messages import tell
from tilespad._cli.progress import progress_display
from tilespad._support.errors import TilespadError
from tilespad.reports.common.console import plain_console
from tilespad.reports.sweep.records import csv_bytes
from tilespad.reports.sweep.terminal import print_sweep
from tilespad.sim.inputs.workload import Request
from tilespad.sim.studies.sweep.driver import Execution, Question, run_sweep


def execute(arguments: Namespace) -> None:
    """Run the grid, then write what the flags ask for."""
    destinations = Destinations(arguments.json, arguments.csv, folder=arguments.report)
    vary: dict[str, str] = {}
    for text in arguments.vary:
        [(key, values)] = pairs([text], "--vary", "schedule.tile=256:4096:x2").items()
        if key in vary:
            raise TilespadError(f"--vary {key} is given twice; list all its values in one flag")
        vary[key] = values
    limits = pairs(arguments.limit, "--limit", "scratchpad_bytes=96KiB")
    question = Question(
        vary, arguments.objective, limits, arguments.values, not arguments.no_accuracy
    )
    request = request_from(arguments)
    document = _swept(arguments, request, question)

    def report() -> dict[str, bytes]:
        from tilespad.reports.folder import report_files

        return report_files(document)

    destinations.add(arguments.csv, lambda: csv_bytes(document))
    destinations.add_folder(report)
    destinations.deliver(document, lambda: print_sweep(plain_console(), document))


def _swept(arguments: Namespace, request: Request, question: Question) -> dict[str, Any]:
    finished, reused = 0, None

    def progress(done: int, total: int) -> None:
        nonlocal finished, reused
        finished, reused = done, done if reused is None else reused
        # An activity of its own, so that the wait for workers is no part of the time left.
        display("sweeping" if done > reused else "starting", done, total)

    execution = Execution(
        arguments.jobs, arguments.scheduler, arguments.resume, progress, tell, arguments.plugin
    )
    try:
        # A user's kernel may print, and standard output may be for JSON alone.
        with progress_display() as display, redirect_stdout(sys.stderr):
            return run_sweep(request, question, execution)
    except (KeyboardInterrupt, TilespadError):
        if finished and arguments.resume:
            tell(f"Points saved in {arguments.resume}: {finished:,}. The same command resumes.")
        elif finished:
            tell("Next time, --resume DIR keeps the finished points.")
        raise
