"""The HTTP routes. Requests name images by index, so no request can name a file to read."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from cytograde.core.errors import InputError
from cytograde.io.review_database import CaseNote, Decision
from cytograde.review.guards import AccessGuard
from cytograde.review.session import ReviewSession, read_run_id

MAX_REQUEST_BYTES = 32_000_000
_IMAGE_THREAD_COUNT = 3  # each keeps a slide handle with its own tile cache
_MAX_REGION_SIDE = 2048


class _NoArguments(BaseModel):
    pass


class _ImageArguments(BaseModel):
    image: NonNegativeInt


class _CellArguments(_ImageArguments):
    cell_id: PositiveInt


class _OutlineArguments(_ImageArguments):
    cell_ids: list[PositiveInt]


class _RegionArguments(_ImageArguments):
    left: Annotated[float, Field(ge=-1e8, le=1e8)]
    top: Annotated[float, Field(ge=-1e8, le=1e8)]
    width: Annotated[FiniteFloat, Field(ge=1, le=1e8)]
    height: Annotated[FiniteFloat, Field(ge=1, le=1e8)]
    side: Annotated[int, Field(gt=0, le=_MAX_REGION_SIDE)]


class _RecordArguments(BaseModel):
    images: Annotated[list[NonNegativeInt], Field(min_length=1)]


class _ColumnArguments(_RecordArguments):
    feature: NonNegativeInt


class _DecisionArguments(BaseModel):
    decisions: list[Decision]


class _NoteArguments(BaseModel):
    note: CaseNote


class _RelinkArguments(BaseModel):
    location: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class _ImportArguments(BaseModel):
    content: str
    reviewer: Annotated[str, Field(min_length=1)]


def _render_region(session: ReviewSession, arguments: _RegionArguments) -> bytes:
    box = arguments.left, arguments.top, arguments.width, arguments.height
    return session.library.render_region(arguments.image, box, (arguments.side, arguments.side))


def _render_chromatin(session: ReviewSession, arguments: _CellArguments) -> dict[str, str]:
    (outlines,) = session.read_outlines(arguments.image, [arguments.cell_id])
    return session.library.render_chromatin(arguments.image, outlines)


def _check_location(session: ReviewSession, arguments: _ImageArguments) -> dict[str, Any]:
    return {
        "is_found": bool(session.library.find_path(arguments.image)),
        "path": session.images[arguments.image].path.encode(errors="replace").decode(),
    }


async def _read_arguments[T: BaseModel](request: Request, argument_type: type[T]) -> T:
    if request.method != "POST":
        return argument_type.model_validate(dict(request.query_params))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise InputError(f"the request is larger than {MAX_REQUEST_BYTES:,} bytes")
    return argument_type.model_validate_json(body)


def _create_error_handler(status_code: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def respond(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), status_code)

    return respond


class _Routes:
    def __init__(self, session: ReviewSession) -> None:
        self._session = session

    def render_page(self, _: Request) -> Response:
        directory, session = self._session.results_directory, self._session
        if read_run_id(directory) != session.run_id:
            self._session = ReviewSession(directory, session.reviewer, session.is_blind)
        return HTMLResponse(self._session.render_page())

    def create_route[T: BaseModel](
        self,
        endpoint: str,
        argument_type: type[T],
        function: Callable[[ReviewSession, T], object],
        executor: Executor | None = None,
    ) -> Route:
        """`endpoint` is a method and a name. `function` returns bytes or a JSON value."""
        method, name = endpoint.split()
        media_type = "image/jpeg" if executor else "application/octet-stream"

        async def respond(request: Request) -> Response:
            session = self._session
            page_run_id = request.query_params.get("run", session.run_id)
            if not page_run_id == session.run_id == read_run_id(session.results_directory):
                return PlainTextResponse("The results have changed: reload this page.", 409)
            arguments = await _read_arguments(request, argument_type)
            loop = asyncio.get_running_loop()
            result = await loop.run_in_executor(executor, function, session, arguments)
            if isinstance(result, bytes):
                return Response(result, media_type=media_type)
            return Response(orjson.dumps(result), media_type="application/json")

        return Route(f"/api/{name}", respond, methods=[method])


def create_application(session: ReviewSession, port: int, token: str) -> ASGIApp:
    routes = _Routes(session)
    route = routes.create_route
    # Images have their own threads, so that a decision never waits for them.
    image_executor = ThreadPoolExecutor(_IMAGE_THREAD_COUNT)
    table = [
        Route("/", routes.render_page),
        route("POST records", _RecordArguments, lambda s, a: s.read_records(a.images)),
        route("POST column", _ColumnArguments, lambda s, a: s.read_column(a.images, a.feature)),
        route(
            "POST outlines", _OutlineArguments, lambda s, a: s.read_outlines(a.image, a.cell_ids)
        ),
        route(
            "GET measurements", _CellArguments, lambda s, a: s.read_measurements(a.image, a.cell_id)
        ),
        route("GET chromatin", _CellArguments, _render_chromatin, image_executor),
        route("GET region", _RegionArguments, _render_region, image_executor),
        route(
            "GET overview",
            _ImageArguments,
            lambda s, a: s.library.render_overview(a.image),
            image_executor,
        ),
        route("GET location", _ImageArguments, _check_location),
        route("POST relink", _RelinkArguments, lambda s, a: s.library.relink(Path(a.location))),
        route("GET review", _NoArguments, lambda s, _: s.read_review()),
        route("POST decisions", _DecisionArguments, lambda s, a: s.write_decisions(a.decisions)),
        route("POST note", _NoteArguments, lambda s, a: s.write_case_note(a.note)),
        route(
            "POST import",
            _ImportArguments,
            lambda s, a: s.import_corrections(a.content.encode(), a.reviewer),
        ),
        route("GET agreement", _NoArguments, lambda s, _: s.compute_agreement()),
    ]
    status_codes = {InputError: 400, ValidationError: 400, IndexError: 404, OSError: 404}
    handlers = {kind: _create_error_handler(code) for kind, code in status_codes.items()}
    return AccessGuard(Starlette(routes=table, exception_handlers=handlers), port, token)
