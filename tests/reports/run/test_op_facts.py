"""What the page says of a chosen op, and of a fused group."""

import pytest
from pages import Page, two_products, undrawn_page

import tilespad
from tilespad.reports.run.costs import traffic_bars
from tilespad.reports.run.explorer import explorer_data
from tilespad.reports.run.groups import with_group_names

pytestmark = pytest.mark.usefixtures("hasty_mapper")


@pytest.fixture
def result():
    return tilespad.run(two_products(), "ascend-310", values=False).to_dict()


def test_a_group_has_all_its_names_and_the_tensors_that_enter_and_leave_it(result):
    group = explorer_data(with_group_names(result))["ops"][0]
    facts = dict(group["facts"])
    assert (group["name"], group["type"]) == ("h + sum + g", "matmul + add + gelu")
    assert [line.split()[-1] for line in facts["Inputs"]] == ["x", "w", "skip"]
    assert facts["Outputs"] == ["2048x512 float16  g"]
    assert Page(undrawn_page(result)).texts("types", "type") == [group["type"], "matmul"]


def test_a_units_share_leaves_out_the_wait_since_the_fetch(result):
    op, shown = result["ops"][3], explorer_data(with_group_names(result))["ops"][3]
    ran = op["span"][1] - op["start_cycle"]
    assert op["span"][0] < op["start_cycle"] - ran / 2
    matrix = next(name for name in op["unit_cycles"] if name.endswith("matrix"))
    shares = {unit: share for unit, share, _ in shown["units"]}
    assert shares[matrix] == pytest.approx(
        op["unit_cycles"][matrix] / ran, rel=0.05
    )  # it owns a little more
    assert dict(shown["facts"])["Work ahead"] == [f"host: {op['unit_cycles']['host']:,} cycles"]


def test_transfers_add_up_to_the_drams_traffic_and_a_multicast_is_explained(result):
    dram, ways = result["memories"]["dram"], result["transfers"]
    assert sum(way["bytes"] for way in ways if way["source"] == "dram") == dram["read_bytes"]
    assert (
        sum(way["bytes"] for way in ways if way["destination"] == "dram") == dram["written_bytes"]
    )
    assert "by multicast, global is read for only" in traffic_bars(result).caption
