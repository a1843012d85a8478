"""Drawing time and size level off as the tile count grows: python benchmarks/reports.py"""

import argparse
from functools import partial

from harness import Ratio, best_seconds, report

import tilespad
from tilespad._support.saved import json_bytes
from tilespad.reports.folder import report_files


def result_with(tiles):
    workload = {
        "schedule": {"tile": 1024, "buffers": 2},
        "tensors": {"x": {"shape": [tiles, 1024]}},
        "ops": [{"op": "gelu", "inputs": ["x"], "output": "y"}],
    }
    result = tilespad.run(workload, values=False).to_dict()
    assert result["ops"][0]["tiles"]["count"] == tiles
    return result


def sizes_bytes(result):
    files = report_files(result)
    return {
        "JSON": len(json_bytes(result)),
        "page": len(files["index.html"]),
        "folder": sum(map(len, files.values())),
    }


def ratios(most_tiles):
    counts = (10, 1000, most_tiles)
    results = [result_with(tiles) for tiles in counts]
    sizes = [sizes_bytes(result) for result in results]
    seconds = best_seconds(*(partial(report_files, result) for result in results), repeats=3)
    # Ten tiles are drawn one by one; by a thousand the timeline has all the spans it will keep.
    for index, time_target, size_target in ((0, 2, 5), (1, 1.3, 1.5)):
        pair = f"{most_tiles:,} tiles / {counts[index]:,}"
        yield Ratio(f"drawing time, {pair}", seconds[-1] / seconds[index], time_target)
        for name, size in sizes[-1].items():
            if index or name != "JSON":  # ten tiles leave next to nothing in it
                yield Ratio(f"size of the {name}, {pair}", size / sizes[index][name], size_target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=1_000_000, help="in the largest run")
    raise SystemExit(report(ratios(parser.parse_args().tiles)))
