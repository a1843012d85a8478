import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tilespad._cli.main import main
from tilespad.ops.language.definition import DEFINED
from tilespad.sim.plan.mapping.effort import QUICK
from tilespad.sim.plan.whole_graph import planner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1500)
settings.load_profile("seeded")
gc.set_threshold(20_000)


def pytest_configure():
    """For the workers, which start after this, and for whatever they start."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # every core has a worker already
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each Python compiles the package anew
    # glibc would give each large array back to the system, and fault the next one in again.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**28))


def pytest_collection_finish():
    """By default, a tenth of the time goes on searching modules and tests for garbage."""
    gc.freeze()


@pytest.fixture(scope="module")
def hasty_mapper():
    """For tests of what a mapping does, rather than of how good it is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            planner,
            "effort_for",
            lambda _: QUICK._replace(
                scope=QUICK.scope._replace(tiles=120, fine_tiles=0),
                least_bytes=2**62,
                simulations=3,
                steps=1500,
            ),
        )
        yield


@pytest.fixture
def own_operators():
    """Forgets those that the test defines."""
    before = dict(DEFINED)
    yield
    DEFINED.clear()
    DEFINED.update(before)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder; gives the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
