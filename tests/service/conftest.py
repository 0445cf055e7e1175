import pytest

from tests.service.driver import Service


@pytest.fixture
def service(kafka, tmp_path):
    with Service(kafka, tmp_path) as service:
        yield service
