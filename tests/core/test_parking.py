from random import Random

import pytest
from pyroaring import BitMap64

from batchgate.core.hashing import name_key
from batchgate.core.parking import Parked
from batchgate.records.item import Item

SEED = 5


def parked_at_random(random):
    """Returns the parked records, and the items that are left after some have been fetched."""
    parked, items = Parked(SEED), {}
    for offset in range(0, 600, 2):
        item = items[offset] = Item(f"i{random.randrange(200)}", order_key=random.choice([None, f"k{offset % 50}"]))
        parked.add(offset, item, name_key(SEED, item.id), 100)
    fetched = BitMap64([offset for offset in items if offset < random.choice([0, 400]) or random.random() < 0.2])
    parked.remove(fetched)
    return parked, {offset: item for offset, item in items.items() if offset not in fetched}


@pytest.mark.parametrize("seed", range(10))
def test_parked_records_are_found_by_id_until_they_are_fetched(seed):
    parked, items = parked_at_random(Random(seed))
    found = {f"i{number}" for number in range(250) if parked.holds_id(name_key(SEED, f"i{number}"))}
    assert found == {item.id for item in items.values()}


@pytest.mark.parametrize("seed", range(10))
def test_a_record_is_never_pulled_ahead_of_an_earlier_one_with_its_id_or_order_key(seed):
    random = Random(seed)
    parked, items = parked_at_random(random)
    offset = random.choice(list(items))
    parked.pull_id(name_key(SEED, items[offset].id))
    assert offset in parked.wanted
    for wanted in parked.wanted:
        item = items[wanted]
        for earlier, other in items.items():
            if earlier < wanted and (other.id == item.id or (item.order_key and other.order_key == item.order_key)):
                assert earlier in parked.wanted
