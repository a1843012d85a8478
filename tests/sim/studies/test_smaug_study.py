"""The table in docs/model/smaug-study.md is what that page's commands give."""

import json
import shlex

from helpers import ROOT

# Xi et al., ACM TACO 2020, sections 1 and 4.
PAPER = {
    "Baseline": "25%, 34%, 42%",
    "Coherent port": "17-55%",
    "8 cores": "24-62%",
    "8 threads": "up to 37%",
    "All three": "45-80% (1.8-5x)",
}
HEADER = (
    "| System | Cycles | Vector, transfer, host | Energy, mJ | Latency saved | In the paper |\n"
    "|---|---|---|---|---|---|\n"
)


def row(name, result, baseline):
    total = result["cycles"]["total"]
    host = total - result["units"]["host"]["stall_cycles"]["waiting_for_cores"]
    vector = max(
        unit["busy_cycles"] for key, unit in result["units"].items() if key.endswith(".vector")
    )
    shares = ", ".join(f"{part / total:.0%}" for part in (vector, total - vector - host, host))
    saved = f"{1 - total / baseline:.0%} ({baseline / total:.1f}x)" if total != baseline else "-"
    energy_mj = result["energy_pj"]["total"] / 1e9
    return f"| {name} | {total:,} | {shares} | {energy_mj:.2f} | {saved} | {PAPER[name]} |\n"


def test_the_table_is_what_the_commands_give(cli):
    page = (ROOT / "docs/model/smaug-study.md").read_text(encoding="utf-8")
    commands = [shlex.split(line) for line in page.splitlines() if line.startswith("tilespad run")]
    results = [json.loads(cli(*words[1:], "--timing-only", "--json", "-")[1]) for words in commands]
    baseline = results[0]["cycles"]["total"]
    table = HEADER + "".join(row(*pair, baseline) for pair in zip(PAPER, results, strict=True))
    is_current = table in page
    assert is_current, (
        f"docs/model/smaug-study.md should have this table; check its text too:\n\n{table}"
    )
