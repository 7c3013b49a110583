"""Running the application under uvicorn, in one process or several."""

import socket
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from virtualref.errors import Remedy, UsageError, explain, option_name

_GRACE_SECONDS = 5  # for the replies that are under way when it is stopped
_SILENT_SECONDS = 60  # after which a worker counts as hung, and is replaced


def listen(host: str, port: int) -> socket.socket:
    """Open the socket on which the server accepts connections."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {host}, port {port}: {explain(error)}.",
            facts={"host": host, "port": port},
            remedies=[Remedy("Pass another ", option_name("port"), " or ", option_name("host"), ".")],
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return listener


def _start_worker(make_app: Callable[[], Any]) -> Any:
    """Make a worker's application, and silence a warning that xarray would repeat at every read."""
    warnings.filterwarnings("ignore", "variable '' has multiple fill values")
    return make_app()


def run(make_app: Callable[[], Any], listener: socket.socket, workers: int, verbose: bool) -> None:
    """Serve requests until a signal arrives.

    Each worker calls `make_app` for its application, so with several workers it must be picklable.
    """
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    log_config = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"dated": {"format": "%(asctime)s %(levelname)s: %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "dated"}},
        "root": {"handlers": ["stderr"]},
    }
    config = uvicorn.Config(
        partial(_start_worker, make_app),
        factory=True,
        workers=workers,
        log_config=log_config,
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
