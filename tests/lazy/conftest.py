import pytest
from support.unjitted import unjitted


@pytest.fixture(autouse=True)
def _interpreted(request):
    """Compiling each small kernel would take most of the time."""
    if "compiled" in request.fixturenames:
        yield
    else:
        with unjitted():
            yield


@pytest.fixture
def compiled():
    """Run the kernels as machine code."""
