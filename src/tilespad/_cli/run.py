"""`tilespad run`."""

import io
import sys
import zipfile
from argparse import Namespace
from contextlib import redirect_stdout

import numpy as np

from tilespad._cli.arguments import request_from
from tilespad._cli.destinations import Destinations
from tilespad._cli.progress import progress_display
from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import FLOAT8S, NIBBLES, Array
from tilespad.reports.common.console import plain_console
from tilespad.reports.run.terminal import print_result
from tilespad.reports.run.trace import trace_bytes
from tilespad.sim.inputs.workload import open_workload
from tilespad.sim.run.runner import Options, run_workload
from tilespad.sim.studies.advice import advice_for

# For the types that .npy lacks, those that hold them exactly.
_STAND_INS = dict.fromkeys(("bfloat16", *FLOAT8S), "float32") | NIBBLES | {"object": "str"}


def execute(arguments: Namespace) -> None:
    """Simulate, then write what the flags ask for."""
    if arguments.save_outputs and arguments.timing_only:
        raise TilespadError("--timing-only computes no outputs to save; drop it or --save-outputs")
    destinations = Destinations(
        arguments.json, arguments.save_outputs, arguments.trace, folder=arguments.report
    )
    request = request_from(arguments)
    # A user's kernel may print, and standard output may be for JSON alone.
    with progress_display() as progress, redirect_stdout(sys.stderr):
        workload = open_workload(request)
        if arguments.save_outputs and workload.is_timed_alone:
            raise TilespadError(
                "--save-outputs: the model has no weights, and so no outputs; drop it"
            )
        is_traced = arguments.trace is not None
        options = Options(not arguments.timing_only, not arguments.no_accuracy, is_traced, progress)
        result, outputs, slices = run_workload(workload, options)
        if arguments.advise:
            result |= advice_for(request, result, progress)

    def report() -> dict[str, bytes]:
        from tilespad.reports.folder import report_files

        return report_files(result)

    destinations.add(arguments.save_outputs, lambda: _npz_bytes(outputs))
    destinations.add(arguments.trace, lambda: trace_bytes(result, slices))
    destinations.add_folder(report)
    destinations.deliver(result, lambda: print_result(plain_console(), result))


def _npz_bytes(outputs: dict[str, Array]) -> bytes:
    """As numpy.savez, which cannot take every name."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as entries:
        for name, array in outputs.items():
            with entries.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                stand_in = _STAND_INS.get(array.dtype.name, array.dtype)
                np.save(entry, array.astype(stand_in, copy=False), allow_pickle=False)
    return archive.getvalue()
