import pytest

from memaudit.images.opening import open_image
from memaudit.kernel.program import search_for_kernel
from tests.owners.planted import chosen_machines, shared_guest


@pytest.fixture(
    scope="session", params=[pytest.param(n, marks=pytest.mark.guest) for n in chosen_machines()]
)
def planted(request, tmp_path_factory):
    return shared_guest(request.param, tmp_path_factory)


@pytest.fixture(scope="session")
def kernel(planted):
    with open_image(planted.image) as source:
        yield search_for_kernel(source)
