"""The ledger's API and page."""

import asyncio
import calendar
import time
from collections.abc import Awaitable, Callable
from datetime import date
from importlib.resources import files
from sqlite3 import Connection
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta, Struct, field, json

from batchgate.ledger import reports
from batchgate.ledger.access import refusal
from batchgate.ledger.book import Book
from batchgate.ledger.reports import Figures, Selection
from batchgate.ledger.rows import DAY, HOUR, MINUTE, first_recent

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/drawing.js": ("drawing.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_QUERIES_AT_ONCE = 3
_END_OF_TIME = 2**62


class Query(Struct, forbid_unknown_fields=True):
    last: Literal["1h", "24h", "7d", "30d"] | None = None
    first_day: date | None = field(default=None, name="from")
    last_day: date | None = field(default=None, name="to")
    tenant: str | None = None
    class_name: str | None = field(default=None, name="class")
    order: reports.Order = "outcomes"
    search: str = ""
    limit: Annotated[int, Meta(ge=1, le=reports.MAX_LISTED)] = 100
    skip: Annotated[int, Meta(ge=0, le=10**9)] = 0
    by: Literal["period", "window"] = "period"

    def __post_init__(self) -> None:
        if self.last and (self.first_day or self.last_day):
            raise ValueError("Give either `last`, or `from` and `to`")
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise ValueError("`from` is later than `to`")

    def selection(self, now: float) -> Selection:
        width, end = DAY, _END_OF_TIME
        if self.last in ("1h", "24h"):
            width = MINUTE if self.last == "1h" else HOUR
            start = first_recent(width, now)
        elif self.last:
            start = (int(now) // DAY - int(self.last.removesuffix("d")) + 1) * DAY
        else:
            start = calendar.timegm(self.first_day.timetuple()) if self.first_day else 0
            end = calendar.timegm(self.last_day.timetuple()) + DAY if self.last_day else end
        return Selection(width, start, end, self.tenant, self.class_name)


class Site:
    def __init__(self, book: Book, token: str | None, status: Callable[[], Figures]) -> None:
        self._book = book
        self._token = token
        self._status = status
        self._queries = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._exports = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self.ready = False
        """False while the book is being filled, when its totals would be too low."""

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/api/status", self._report_status)
        app.router.add_get("/api/totals", self._report(lambda database, _, chosen: reports.totals(database, chosen)))
        app.router.add_get("/api/series", self._report(lambda database, _, chosen: reports.series(database, chosen)))
        app.router.add_get("/api/tenants", self._report(_tenants))
        app.router.add_get("/api/export.csv", self._export, allow_head=False)
        for path in _PAGE_FILES:
            app.router.add_get(path, _page_file)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in ("/healthz", "/readyz") and (refused := refusal(request, self._token)):
            raise refused
        if request.path.startswith("/api/") and not self.ready:
            return _json({"error": "The ledger is still loading its totals."}, 503)
        try:
            return await handler(request)
        except msgspec.ValidationError as problem:
            return _json({"error": str(problem)}, 400)

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        return web.Response(text="ready\n") if self.ready else web.Response(text="loading\n", status=503)

    async def _report_status(self, _: web.Request) -> web.Response:
        return _json(self._status())

    def _report(
        self, make: Callable[[Connection, Query, Selection], Figures]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        def run(query: Query) -> Figures:
            with self._book.snapshot() as database:
                return make(database, query, query.selection(time.time()))

        async def handle(request: web.Request) -> web.Response:
            query = _query(request)
            async with self._queries:
                return _json(await asyncio.to_thread(run, query))

        return handle

    async def _export(self, request: web.Request) -> web.StreamResponse:
        query = _query(request)
        response = web.StreamResponse(headers={"Content-Disposition": 'attachment; filename="ledger.csv"'})
        response.content_type, response.charset = "text/csv", "utf-8"
        async with self._exports:
            with self._book.snapshot() as database:
                pieces = reports.export(database, query.selection(time.time()), by_window=query.by == "window")
                await response.prepare(request)
                while piece := await asyncio.to_thread(next, pieces, b""):
                    await response.write(piece)
        return response


def _query(request: web.Request) -> Query:
    return msgspec.convert(dict(request.query), Query, strict=False)


def _tenants(database: Connection, query: Query, selection: Selection) -> Figures:
    return reports.tenants(database, selection, query.order, query.search, query.limit, query.skip)


def _json(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=json.encode(body), status=status, content_type="application/json")


async def _page_file(request: web.Request) -> web.Response:
    name, kind = _PAGE_FILES[request.path]
    return web.Response(
        body=files("batchgate.ledger").joinpath("page", name).read_bytes(), content_type=kind, charset="utf-8"
    )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
