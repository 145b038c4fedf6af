"""Tests that need a program which may not be installed."""

import os
import socket

import pytest


def missing(reason):
    """Skip the test, except in CI, where everything must run."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
