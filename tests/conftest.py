import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "MLFLOW_"))]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="offby-tests-")
os.environ |= {
    "PREFECT_HOME": _home.name,
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def pytest_collection_modifyitems(items):
    """The slowest file starts first, or one worker would be left alone with it at the end."""
    items.sort(key=lambda item: item.path.parent.name != "orchestration")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    """Lets a few thousand rows take every path that many batches, parts and threads take."""

    def shrink(rows=256):
        monkeypatch.setattr("offby.reading.files.BATCH_ROWS", rows)
        monkeypatch.setattr("offby.reading.files.FRAGMENT_ROWS", 2 * rows)
        monkeypatch.setattr("offby.reading.shuffle.PARTITION_BYTES", 64 * rows)
        monkeypatch.setattr("offby.reading.shuffle._MOST_OPEN_FILES", 3)  # so that partitions are split again
        monkeypatch.setattr("offby.reading.text.delimited.BLOCK_BYTES", 8 * rows)

    return shrink
