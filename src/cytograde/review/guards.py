"""Access control: only the browser page that was given the URL may use the server."""

import secrets

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"
_RESPONSE_HEADERS = [
    (b"cache-control", b"no-store"),  # keeps patients' images out of the browser's disk cache
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


class AccessGuard:
    """Checks Host against DNS rebinding, Origin against other sites, and the token."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    def _find_violation(self, connection: HTTPConnection) -> str | None:
        host = connection.headers.get("host")
        if host not in self._hosts:
            return "The Host header does not name this server."
        if connection.headers.get("origin") not in (None, f"http://{host}"):
            return "The request comes from another origin."
        token = connection.query_params.get("token", "")
        if not secrets.compare_digest(token.encode(), self._token):
            return "The token is missing or wrong. Open the URL that `cytograde review` printed."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        violation = self._find_violation(HTTPConnection(scope))
        app = PlainTextResponse(violation, 403) if violation else self._app
        await app(scope, receive, send_with_headers)
