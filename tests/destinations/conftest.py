import contextlib
import sys
import types

import pytest

from tests.support.calls import Caller
from tests.support.endpoint import Endpoint

pytest.register_assert_rewrite("tests.destinations.contract")


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def caller():
    """Makes a `Caller` that is closed at teardown."""
    with contextlib.ExitStack() as callers:
        yield lambda table: callers.enter_context(Caller(table))


@pytest.fixture
def http(caller, endpoint):
    """Makes a `Caller` of the endpoint, from more `[destination]` keys."""
    return lambda **keys: caller({"kind": "http", "url": endpoint.url, **keys})


@pytest.fixture
def python_caller(caller, monkeypatch):
    """Makes a `Caller` of a test's own functions."""

    def make(handler, confirm=None, **keys):
        module = types.ModuleType("handlers_under_test")
        module.handler, module.confirm = handler, confirm
        monkeypatch.setitem(sys.modules, module.__name__, module)
        probe = {"confirm": "handlers_under_test:confirm"} if confirm else {}
        return caller({"kind": "python", "handler": "handlers_under_test:handler", **probe, **keys})

    return make
