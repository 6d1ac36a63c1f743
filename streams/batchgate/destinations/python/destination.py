"""Finds the user's functions, and calls them."""

import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name

from msgspec.structs import replace

from batchgate.core.replies import Answered, Reply, Retry, Unknown
from batchgate.core.traits import Traits
from batchgate.core.work import Batch
from batchgate.destinations.protocol import Answer, GiveUp, Threaded
from batchgate.destinations.python.calls import Function, Runner
from batchgate.destinations.python.returns import describe
from batchgate.errors import TopologyError
from batchgate.topology.destinations import PythonSettings


class PythonDestination(Threaded):
    def __init__(self, settings: PythonSettings) -> None:
        self._handler = _find("handler", settings.handler)
        self._confirm = None if settings.confirm is None else _find("confirm", settings.confirm)
        self._runner = Runner(settings)
        self.traits = Traits(can_confirm=self._confirm is not None)

    def start(self, batch: Batch, answer: Answer) -> GiveUp | None:
        return None if self._handler.is_async else self._runner.start(self._handler, batch, answer).give_up

    async def send(self, batch: Batch) -> Reply:
        return await self._runner.run(self._handler, batch)

    async def confirm(self, batch: Batch) -> Reply:
        if self._confirm is None:
            return await super().confirm(batch)
        # Taken first: a call that ends while `confirm` runs may have had its effect just after `confirm` looked.
        running = self._runner.overdue_ids(batch.tenant)
        reply = await self._runner.run(self._confirm, batch)
        if not isinstance(reply, Answered):
            return reply
        unsure = Unknown("The handler was still running, past its timeout.")
        doubts = {id_: unsure for id_ in running if isinstance(reply.verdicts.get(id_), Retry)}
        return replace(reply, verdicts={**reply.verdicts, **doubts})

    async def close(self) -> None:
        self._runner.close()


def _find(key: str, reference: str) -> Function:
    where = f"[destination] {key} = {reference!r}"
    module, _, name = reference.partition(":")
    if not module or not name or module.endswith(".py") or "/" in module:
        raise TopologyError(f'{where}: write it as "module:function", such as "billing.handlers:charge".')
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function = resolve_name(reference)
    except (Exception, SystemExit) as problem:
        absent = isinstance(problem, ModuleNotFoundError) and f"{module}.".startswith(f"{problem.name}.")
        hint = f"no module `{module}` is installed, in {here} or on PYTHONPATH." if absent else describe(problem)
        raise TopologyError(f"{where} cannot be imported: {hint}") from None
    try:
        inspect.signature(function).bind("batch")
    except TypeError, ValueError:
        raise TopologyError(f"{where} must be a function that takes one argument, the batch.") from None
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)
    return Function(function, is_async)
