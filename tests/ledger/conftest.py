from contextlib import closing

import pytest

from tests.support.ledger import TOPOLOGY, Books


@pytest.fixture
def books(project, request):
    """A test may give it `[kafka]` settings as an indirect parameter."""
    with closing(Books(project(TOPOLOGY, kafka=getattr(request, "param", None)))) as made:
        yield made
