"""Reaching a test's own cluster by its address, as a user does who has its keys in Dask's settings."""

import contextlib

import dask


@contextlib.contextmanager
def address_of(client):
    keys = client.security
    settings = {
        "ca-file": keys.tls_ca_file,
        "client": {"key": keys.tls_client_key, "cert": keys.tls_client_cert},
    }
    with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in settings.items()}):
        yield client.scheduler.address
