from contextlib import closing

import pytest

from tests.support.ledger import TOPOLOGY, Books


@pytest.fixture
def books(project):
    with closing(Books(project(TOPOLOGY, kafka={"session.timeout.ms": 4000}))) as made:
        yield made
