"""`tilespad llm`."""

from argparse import Namespace

from tilespad._cli.arguments import request_from
from tilespad._cli.destinations import Destinations
from tilespad._cli.progress import progress_display
from tilespad.reports.common.console import plain_console
from tilespad.reports.generation.text import print_generation
from tilespad.reports.run.terminal import print_advice
from tilespad.reports.run.trace import trace_bytes
from tilespad.sim.studies.advice import advice_for
from tilespad.sim.studies.generation import Generation


def execute(arguments: Namespace) -> None:
    """Time a prompt and some decoding steps, then write what the flags ask for."""
    destinations = Destinations(arguments.json, arguments.trace, folder=arguments.report)
    lengths = {name: getattr(arguments, name) for name in ("prompt", "generate", "batch")}
    with progress_display() as progress:
        generation = Generation(request_from(arguments), lengths, progress)
        document = generation.document(with_curves=arguments.report is not None)
        if arguments.advise:
            document |= advice_for(
                generation.middle_step, generation.middle_result, progress, batch_flag="--batch"
            )
        if arguments.trace:
            result, _, slices = generation.traced()
            destinations.add(arguments.trace, lambda: trace_bytes(result, slices))

    def report() -> dict[str, bytes]:
        from tilespad.reports.folder import generation_files

        return generation_files(document, generation.phase_results)

    def show() -> None:
        print_generation(console := plain_console(), document)
        if arguments.advise:
            print_advice(console, document)

    destinations.add_folder(report)
    destinations.deliver(document, show)
