import contextlib

import pytest

from tests.support.trainers import Trainers


@pytest.fixture(scope="session")
def trainer(tmp_path_factory):
    with contextlib.closing(Trainers(tmp_path_factory.mktemp("trainer"))) as trainers:
        yield trainers


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    with contextlib.closing(Trainers(tmp_path_factory.mktemp("pair"), 2)) as trainers:
        yield trainers


@pytest.fixture(scope="session")
def trio(tmp_path_factory):
    with contextlib.closing(Trainers(tmp_path_factory.mktemp("trio"), 3)) as trainers:
        yield trainers
