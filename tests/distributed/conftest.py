import socket

import pytest
from cluster_keys import address_of

from tf2rl_offpolicy.distributed._cluster import connect


@pytest.fixture(scope="module")
def client():
    """One cluster for a file, since workers are slow to start. Its threads would disturb tests that count memory."""
    with connect(None, 2) as client, address_of(client):
        yield client


@pytest.fixture
def closed_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{bound.getsockname()[1]}"
