import pytest

from sim.bridge import PYTHON, Simulator


@pytest.fixture(scope="session")
def simulator():
    if not PYTHON.exists():
        pytest.skip("needs the simulator: run `make sim`")
    with Simulator() as simulator:
        yield simulator
