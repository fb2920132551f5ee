"""The way to a Dask cluster: the user's own, or one that is started here for this process alone."""

from __future__ import annotations

import contextlib
import importlib.machinery
import logging
import os
import signal
import ssl
import sys
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy._settings import Expected

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"
_LOCAL_CONFIG = {
    "distributed.worker.daemon": False,  # Or an env could start no process of its own.
    # Dask's web pages ask for no key.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.nanny.pre-spawn-environ": {},  # Dask would set these in this process too.
}
# There is a worker for each core, so each keeps to one thread, and takes only its share of a GPU.
_LOCAL_ENVIRON = {
    **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"),
    **dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


def import_dask() -> Any:
    return import_extra("distributed", "distributed", "Running on Dask")


def scheduler_or_client(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            parts = urllib.parse.urlsplit(value.strip() if "://" in value else f"tcp://{value.strip()}")
            if parts.scheme in ("tcp", "tls", "ws", "wss") and parts.hostname and parts.port:
                return f"{parts.scheme}://{parts.netloc}"
    elif isinstance(value, import_dask().Client) and not value.asynchronous:
        return value
    raise Expected("an address such as tcp://10.0.0.5:8786 or tls://10.0.0.5:8786, or a synchronous Client")


@contextlib.contextmanager
def connect(scheduler: Any, workers: int, environ: Mapping[str, str] = {}) -> Iterator[Any]:
    """A client of ``scheduler``, or else of ``workers`` new processes with ``environ`` as defaults.

    The user's own client is left open.
    """
    dask = import_dask()
    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, dask.Client):
            yield scheduler
            return
        if scheduler is None:
            cluster = stack.enter_context(_local_cluster(workers, {**_LOCAL_ENVIRON, **environ}))
            client = dask.Client(cluster, set_as_default=False, direct_to_workers=True)
        else:
            client = _reach(scheduler)
        stack.callback(_close, client)
        yield client


def _reach(address: str) -> Any:
    dask = import_dask()
    unfit = f"Dask's TLS settings (distributed.comm.tls) do not fit the scheduler at {address}"
    try:
        context = dask.Security().get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UsageError(f"{unfit}: a file of theirs cannot be read. {error}") from None
    if address.startswith(("tls:", "wss:")) and context is None:
        raise UsageError(f"{unfit}: they lack ca-file or client.cert.")
    try:
        return dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        if isinstance(error.__cause__, ssl.SSLError):
            raise UsageError(f"{unfit}: {error.__cause__}") from None
        raise ConnectionError(
            f"No Dask scheduler answered at {address}. Check the address, whether it is tcp:// or tls://, "
            "and that `dask scheduler` runs there."
        ) from None


def _close(client: Any) -> None:
    """A client that is trying to reconnect would log a traceback."""
    with import_dask().utils.silence_logging_cmgr(logging.CRITICAL):
        client.close()


def workers_of(client: Any) -> dict[str, int]:
    """The threads of each worker, by its address."""
    with contextlib.suppress(OSError):
        if client.status == "running":
            return client.nthreads()
    raise ConnectionError("The connection to the Dask scheduler is lost. Start it again, and then this run.")


def cores() -> int:
    """Those that this process may use, also in a container."""
    return import_extra("dask.system", "distributed", "Running on Dask").cpu_count()


def is_cancelled() -> bool:
    """In a task: whether nobody waits for it any more. Dask cannot stop a task that has begun."""
    worker = import_dask().get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


@contextlib.contextmanager
def _local_cluster(workers: int, environ: Mapping[str, str]) -> Iterator[Any]:
    dask = import_dask()
    import_extra("cryptography", "distributed", "Running on Dask")
    with (
        import_extra("dask.config", "distributed", "Running on Dask").set(_LOCAL_CONFIG),
        _main_skipped(),
        dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,  # New keys, which only these processes have. Any user of a machine can reach loopback.
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,  # Whatever fails is reported where the user is.
            env={name: os.environ.get(name, value) for name, value in environ.items()},
            preload=[__name__],
        ) as cluster,
    ):
        yield cluster


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the process that started them, which ends them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextlib.contextmanager
def _main_skipped() -> Iterator[None]:
    """Keep new workers from running the user's script again. One that dies is replaced at any time."""
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)  # A name that multiprocessing skips.
    try:
        yield
    finally:
        main.__spec__ = spec
