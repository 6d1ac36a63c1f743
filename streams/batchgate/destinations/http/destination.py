"""Sends a batch to an HTTP endpoint, and asks it about attempts whose reply was lost."""

from dataclasses import replace
from functools import partial

from batchgate.core.replies import Answered, Failed, Lost, Refused, Reply, Unavailable
from batchgate.core.work import Batch
from batchgate.destinations.http.accounts import Account, tenant_accounts
from batchgate.destinations.http.client import HttpClient, Response
from batchgate.destinations.http.requests import ContractBody, ShapedBody, confirm_body
from batchgate.destinations.http.results import ResultReader, answered, confirm_verdict, send_verdict
from batchgate.destinations.http.statuses import look_up, setback, usual_meaning
from batchgate.destinations.protocol import Destination
from batchgate.topology.http import HttpSettings


class HttpDestination(Destination):
    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._client = HttpClient(settings)
        self._shared = Account(settings.shared_account(), self._client, settings.timeout)
        self._accounts = tenant_accounts(settings, self._client)
        self._body = ShapedBody(settings) if settings.shapes_request else ContractBody()
        self._results = ResultReader(send_verdict, settings.results, by_position=settings.match == "position")
        self._confirmations = ResultReader(partial(confirm_verdict, fenced=settings.confirm_fences))
        self.traits = replace(
            self._body.traits,
            can_confirm=any(account.confirm_address for account in (self._shared, *self._accounts.values())),
            has_health_check=settings.health_url is not None,
        )

    async def send(self, batch: Batch) -> Reply:
        account = self._accounts.get(batch.tenant, self._shared)
        if account.address is None:
            return Unavailable("The tenant has no `url`. Add it under [destination.tenants].", "operator")
        url = account.address.of(batch.tenant)
        if isinstance(url, Failed):
            return Answered(dict.fromkeys(batch.ids, url))
        try:
            body = self._body.encode(batch)
        except (ValueError, TypeError) as problem:
            return Refused(f"The request cannot be built: {problem}", code="invalid")
        response = await account.request(self._settings.method, url, batch, body, self._body.content_type)
        return account.confine(self._read(response, batch) if isinstance(response, Response) else response)

    def _read(self, response: Response, batch: Batch) -> Reply:
        settings = self._settings
        meaning = look_up(response.status, settings.statuses) or usual_meaning(response)
        if meaning != "answered":
            # An endpoint that knows nothing of the contract may have applied the items before the one it refused.
            return setback(response, meaning, maybe_applied=not settings.follows_contract and len(batch.entries) > 1)
        if settings.any_2xx:
            return answered(response, dict.fromkeys(batch.ids))
        return self._results.read(response, batch)

    async def confirm(self, batch: Batch) -> Reply:
        account = self._accounts.get(batch.tenant, self._shared)
        url = account.confirm_address.of(batch.tenant) if account.confirm_address else None
        if url is None or isinstance(url, Failed):
            return await super().confirm(batch)
        response = await account.request("POST", url, batch, confirm_body(batch), ContractBody.content_type)
        if not isinstance(response, Response):
            return account.confine(response)
        if (meaning := usual_meaning(response)) == "answered":
            return self._confirmations.read(response, batch)
        reply = setback(response, meaning)
        # A refused question says nothing of the attempt that it asked about.
        return Lost(reply.message) if isinstance(reply, Refused) else account.confine(reply)

    async def check_health(self) -> Reply:
        headers = await self._shared.headers()
        return headers if isinstance(headers, Unavailable) else await self._client.check_health(headers)

    async def close(self) -> None:
        await self._client.close()
