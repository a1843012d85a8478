import json

import pytest

# One aligned burst of n beats takes L + n + 2 cycles to read and L + n + 4 to write on the RTL.
TABLE = """\
id,direction,bus_bytes,max_burst_beats,max_outstanding_bursts,latency_cycles,start_addr_bytes,rows,row_bytes,total_cycles
first,read,16,64,4,1000,0,1,1024,1066
second,write,16,64,4,20,4096,1,64,28
"""
HEADER, FIRST, SECOND = TABLE.splitlines()

VARIANTS = {
    "plain": TABLE.encode(),
    "windows": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": TABLE.replace(",", "\t").encode("utf-16"),
    "semicolons": ("sep=;\n" + TABLE.replace(",", ";").replace("1024", "1024,0")).encode(),
    "title and blank rows": f"DMA runs\n\n{HEADER}\n{FIRST}\n,,,\n{SECOND}".encode(),
    "headings": TABLE.replace(HEADER, HEADER.replace("_", " ").title()).encode(),
    "number formats": TABLE.replace("1024", '"1,024"').replace("1066", "1.066E+03").encode(),
    "units": f"{HEADER}\n,,B,beats,-,cycles,B,-,B,cycles\n{FIRST}\n{SECOND}\n".encode(),
    "total": (TABLE + "Total,,32,128,8,1020,4096,2,1088,1094\n").encode(),
    "fenced": f"```csv\n{TABLE}```\n".encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_ways_to_save_a_table_read_alike(cli, tmp_path, variant):
    (tmp_path / "t.csv").write_bytes(VARIANTS[variant])
    code, out, err = cli("validate", "t.csv", "--json", "-")
    assert code == 0, err
    rows = [(r["id"], r["predicted_cycles"], r["measured_cycles"]) for r in json.loads(out)["rows"]]
    assert rows == [("first", 1066, 1066), ("second", 28, 28)]


@pytest.mark.parametrize("command", [["validate"], ["calibrate", "--out", "fit.toml"]])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",28", ",fast", "line 3 (row second): column total_cycles: 'fast' is not a whole number"),
        (",28", ",12.5", "line 3 (row second): column total_cycles: '12.5' is not a whole number"),
        (",28", ',"0,125"', "line 3 (row second): column total_cycles: '0,125' is not a whole"),
        (",28", ",", "line 3 (row second): column total_cycles: is empty"),
        ("1024", "1.024", "line 2 (row first): column row_bytes: '1.024' could be a decimal"),
        (",rows,", ",count,", "line 2 (row first): the column rows is missing"),
        ("write", "wrote", "line 3 (row second): column direction: unknown value 'wrote'"),
        (",4,20,", ",5000,20,", "line 3 (row second): column max_outstanding_bursts: 5000 should"),
    ],
)
def test_a_bad_cell_is_named_by_row_and_column(cli, tmp_path, command, old, new, message):
    (tmp_path / "t.csv").write_text(TABLE.replace(old, new))
    code, out, err = cli(*command, "t.csv")
    assert (code, out) == (2, "")
    assert f"t.csv: {message}" in err
