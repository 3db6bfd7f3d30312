from pathlib import Path

import pytest

import browsers
import offby
from helpers import CONFIGS


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsers.firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def flights(tmp_path_factory):
    result = offby.evaluate(config=CONFIGS / "flights.yaml", output=str(tmp_path_factory.mktemp("results")))
    result.report = Path(result.save(), "report.html")
    return result
