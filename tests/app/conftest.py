from contextlib import ExitStack

import pytest

from tests.support.api import ADMIN_TOKEN, serving


@pytest.fixture
def make_client(database_url, tmp_path):
    """Start a service with these settings. All of one test's share its database and store."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            serving(**{"data_dir": tmp_path / "service", "database_url": database_url, **settings})
        )


@pytest.fixture
def client(make_client):
    return make_client()


@pytest.fixture
def service(client):
    return client.app.state.service


@pytest.fixture
def secured(make_client):
    """The admin's client of a service with tokens on."""
    return make_client(admin_token=ADMIN_TOKEN, allow_code=True)


@pytest.fixture
def sqlite_client(tmp_path):
    """For behaviour that the database has no part in."""
    with serving(data_dir=tmp_path / "service") as client:
        yield client
