import pytest
from support.unjitted import unjitted


@pytest.fixture(autouse=True)
def log():
    with unjitted() as found:
        yield found
