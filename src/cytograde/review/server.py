"""Starting and stopping the review server."""

import getpass
import secrets
import socket
from pathlib import Path

import uvicorn

from cytograde.core.errors import InputError
from cytograde.core.names import normalize_name
from cytograde.io.review_database import ReviewDatabase
from cytograde.io.run_images import register_recent_run
from cytograde.review.application import create_application
from cytograde.review.guards import HOST
from cytograde.review.session import ReviewSession


def _resolve_reviewer(results_directory: Path, name: str | None) -> str:
    """Return the stored spelling of `name`, so that a change of case continues its review."""
    try:
        name = (getpass.getuser() if name is None else name).strip()
    except OSError:  # the user has no account name, as in some containers
        name = "reviewer"
    if not name:
        raise InputError("the reviewer's name is empty")
    stored = (decision.reviewer for decision in ReviewDatabase(results_directory).read_decisions())
    return next((other for other in stored if normalize_name(other) == normalize_name(name)), name)


class ReviewServer:
    """Listens on the loopback interface from its creation, and responds while `run` is running.

    `reviewer` defaults to the login name, and `port` 0 selects a free port.
    """

    def __init__(
        self,
        results_directory: Path,
        reviewer: str | None = None,
        port: int = 0,
        is_blind: bool = False,
    ) -> None:
        self.reviewer = _resolve_reviewer(results_directory, reviewer)
        session = ReviewSession(results_directory.absolute(), self.reviewer, is_blind)
        register_recent_run(results_directory)
        try:
            self._socket = socket.create_server((HOST, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: {error}") from None
        # Accepted connections inherit this. Without it, each small response is delayed by 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = self._socket.getsockname()[1], secrets.token_urlsafe(24)
        self.url = f"http://{HOST}:{port}/?token={token}"
        config = uvicorn.Config(
            create_application(session, port, token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called or the process is interrupted."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
