"""Makes one HTTP request, once, and tells a request that never left from one whose fate is unknown."""

from collections.abc import Mapping

import aiohttp
from msgspec import Struct
from yarl import URL

from batchgate.core.replies import Answered, Lost, Reply, Unavailable
from batchgate.topology.http import HttpClientSettings

SETUP_SHARE = 1 / 3
"""Of the call's timeout, for connecting and for getting a token. They must give up first, or the worker's timeout
would make uncertain a request that never left."""

_LONGEST_CONNECT = 10.0
_LONGEST_HEADER = 65_536


class Response(Struct, frozen=True):
    origin: str
    """Scheme, host and port. The rest of a URL may be a secret."""
    status: int
    headers: Mapping[str, str]
    body: bytes
    defect: str | None = None
    """Why the body is not whole."""


class _Dropped(Exception):
    """Hides a dropped connection from aiohttp, which would send a PUT again."""


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as problem:
        raise _Dropped from problem


class HttpClient:
    def __init__(self, settings: HttpClientSettings) -> None:
        self._settings = settings
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response | Unavailable | Lost:
        origin = str(url.origin())
        try:
            async with self._open().request(method, url, headers=headers, data=body, allow_redirects=False) as response:
                return Response(origin, response.status, response.headers, *await self._read(response))
        except aiohttp.ClientSSLError as problem:
            return Unavailable(f"TLS with {origin} failed: {problem.os_error}", "operator")
        except aiohttp.ClientConnectorError as problem:
            return Unavailable(f"Cannot connect to {origin}: {problem.os_error}")
        except aiohttp.ConnectionTimeoutError:
            return Unavailable(f"Cannot connect to {origin}: timed out")
        except aiohttp.ClientHttpProxyError as problem:
            return Unavailable(f"The proxy answered {problem.status} when asked for {origin}.")
        except aiohttp.InvalidURL:
            return Unavailable(f"{origin} is not a usable address.", "operator")
        except (_Dropped, aiohttp.ClientError) as problem:
            return Lost(f"{origin} gave no reply: {type(problem.__cause__ or problem).__name__}")

    async def check_health(self, headers: Mapping[str, str]) -> Reply:
        if self._settings.health_url is None:
            return Answered({})
        response = await self.request("GET", URL(self._settings.health_url), headers)
        if not isinstance(response, Response):
            return Unavailable(response.message)
        if response.status // 100 == 2:
            return Answered({})
        return Unavailable(f"The health check at {response.origin} answered {response.status}.")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            settings = self._settings
            self._session = aiohttp.ClientSession(
                # A server that closes an idle connection as a request goes out looks like one that crashed after it.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=settings.idle_timeout),
                timeout=aiohttp.ClientTimeout(connect=min(_LONGEST_CONNECT, settings.timeout * SETUP_SHARE)),
                # One tenant's cookie must not travel with another's batch.
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "batchgate", "Accept": "application/json"},
                middlewares=(_send_once,),
                proxy=settings.proxy,
                max_field_size=_LONGEST_HEADER,
            )
        return self._session

    async def _read(self, response: aiohttp.ClientResponse) -> tuple[bytes, str | None]:
        body = bytearray()
        try:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > self._settings.max_reply:
                    response.close()
                    return b"", f"it is larger than `max_reply`, {self._settings.max_reply} bytes"
        except aiohttp.ClientError:
            return b"", "it was cut short"
        return bytes(body), None
