"""Running the application under uvicorn, in one process or several."""

import socket
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from virtualref.errors import UsageError, explain

_GRACE_SECONDS = 5  # for the replies that are under way when it is stopped
_SILENT_SECONDS = 60  # after which a worker counts as hung, and is replaced


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {host}, port {port}: {explain(error)}. Pass another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return listener


def _quietly(make: Callable[[], Any]) -> Any:
    warnings.filterwarnings("ignore", "variable '' has multiple fill values")  # which xarray says at every read
    return make()


def run(make: Callable[[], Any], listener: socket.socket, workers: int, verbose: bool) -> None:
    """Until a signal. Each worker calls `make` for its application, so with several it must be picklable."""
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    logging = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"dated": {"format": "%(asctime)s %(levelname)s: %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "dated"}},
        "root": {"handlers": ["stderr"]},
    }
    config = uvicorn.Config(
        partial(_quietly, make),
        factory=True,
        workers=workers,
        log_config=logging,
        log_level="info" if verbose else "warning",
        access_log=verbose,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        timeout_worker_healthcheck=_SILENT_SECONDS,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
    else:
        Multiprocess(config, [listener]).run()
