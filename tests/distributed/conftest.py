import socket

import pytest

from tf2rl_offpolicy.distributed._cluster import connect


@pytest.fixture(scope="session")
def client():
    """One cluster for all tests, since each worker takes seconds to import TensorFlow."""
    with connect(None, 2) as client:
        yield client


@pytest.fixture
def closed_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{bound.getsockname()[1]}"
