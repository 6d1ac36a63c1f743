import contextlib
import os

import pytest

from tests.support.project import Project
from tests.support.shared_broker import BrokerOwner, ask_for_broker

_OWNER = pytest.StashKey()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_OWNER] = config.workerinput["broker_owner"]
    else:
        owner = BrokerOwner()
        config.add_cleanup(owner.close)
        config.stash[_OWNER] = owner.address


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["broker_owner"] = node.config.stash[_OWNER]


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """The bootstrap address of a real Kafka that all tests share."""
    return os.environ.get("BATCHGATE_TEST_BROKER") or ask_for_broker(pytestconfig.stash[_OWNER])


@pytest.fixture
def project(broker, tmp_path):
    """Makes a `Project` from a topology that lacks its name and `[kafka]`."""
    with contextlib.ExitStack() as projects:

        def make(toml, **options):
            # A test's own broker may be gone by the time that the project closes.
            options = {"broker": broker, "tidy_topics": options.get("broker", broker) == broker} | options
            return projects.enter_context(contextlib.closing(Project(folder=tmp_path, toml=toml, **options)))

        yield make
