import pytest

from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image


@pytest.fixture
def scan(tmp_path):
    def run(data, **options):
        (tmp_path / "image.txt").write_bytes(data)
        return scan_image(Query(), tmp_path / "image.txt", **options)

    return run
