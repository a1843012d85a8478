"""`tilespad report`."""

from argparse import Namespace
from pathlib import Path

from tilespad._cli.messages import tell
from tilespad._support import limits
from tilespad._support.errors import TilespadError
from tilespad._support.output import check_writable, write_folder
from tilespad._support.saved import is_sweep, read_saved


def execute(arguments: Namespace) -> None:
    """Write the report of one saved result or sweep, or compare several results."""
    paths: list[Path] = arguments.results
    if len(paths) > limits.COMPARED_RUNS:
        raise TilespadError(
            f"{len(paths)} results are past the limit of {limits.COMPARED_RUNS} for a comparison; "
            "give fewer, or use `tilespad sweep`"
        )
    documents = [read_saved(path) for path in paths]
    for path, document in zip(paths, documents, strict=True):
        if len(paths) > 1 and is_sweep(document):
            raise TilespadError(f"{path}: is a sweep, and only runs compare; report it by itself")
    check_writable(arguments.out, folder=True)

    from tilespad.reports.folder import comparison_files, report_files

    if len(paths) == 1:
        files = report_files(documents[0])
    else:
        files = comparison_files(list(zip(_names(paths), documents, strict=True)))
    write_folder(arguments.out, files)
    tell(f"Wrote {arguments.out / 'index.html'}")


def _names(paths: list[Path]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [Path(*path.parts[-depth:]).as_posix().removesuffix(".json") for path in paths]
        if len(set(names)) == len(set(paths)):
            break
    return names
