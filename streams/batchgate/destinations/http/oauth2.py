"""Bearer tokens from the OAuth2 client credentials grant."""

import asyncio
import time
from base64 import b64encode
from math import inf
from typing import Annotated
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Meta, Struct, json
from yarl import URL

from batchgate.core.replies import Unavailable
from batchgate.destinations.http.client import HttpClient, Response
from batchgate.destinations.http.pacing import stated_wait
from batchgate.topology.http import OAuth2Settings

_RENEW_AT = 0.8
"""The share of a token's life after which it is replaced."""


class _Grant(Struct):
    access_token: Annotated[str, Meta(pattern=r"^[\x21-\x7e]+\Z")]
    expires_in: float | None = None


class TokenSource:
    """No item has left while a token is being fetched, so every failure here is `Unavailable`."""

    def __init__(self, settings: OAuth2Settings, client: HttpClient, timeout: float) -> None:
        self._settings = settings
        self._client = client
        self._timeout = timeout
        self._token = ""
        self._renew_at = -inf
        self._fetch: asyncio.Task[str | Unavailable] | None = None

    async def token(self) -> str | Unavailable:
        if time.monotonic() < self._renew_at:
            return self._token
        if self._fetch is None or self._fetch.done():
            self._fetch = asyncio.create_task(self._renew())
        return await asyncio.shield(self._fetch)

    def forget(self, token: str) -> None:
        if token == self._token:
            self._renew_at = -inf

    async def _renew(self) -> str | Unavailable:
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.request("POST", URL(self._settings.token_url), *self._request())
        except TimeoutError:
            return Unavailable("No OAuth2 token: `token_url` did not answer in time.")
        if not isinstance(response, Response):
            return Unavailable(f"No OAuth2 token: {response.message}")
        summary = f"No OAuth2 token: {response.origin} answered {response.status}"
        if response.status == 429 or response.status >= 500:
            return Unavailable(f"{summary}.", retry_after=stated_wait(response.headers))
        try:
            grant = json.decode(response.body, type=_Grant, strict=False)
        except msgspec.DecodeError, UnicodeError:
            return Unavailable(f"{summary} and no token. Check the `oauth2` settings, `send_as` too.", "operator")
        self._token = grant.access_token
        self._renew_at = asked_at + (inf if grant.expires_in is None else grant.expires_in * _RENEW_AT)
        return self._token

    def _request(self) -> tuple[dict[str, str], bytes]:
        settings = self._settings
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        form = {"grant_type": "client_credentials"} | settings.form
        if settings.send_as == "form":
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        else:
            pair = f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret)}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        return headers, urlencode(form).encode()
