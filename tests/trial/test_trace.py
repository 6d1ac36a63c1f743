import io

import pytest

from batchgate.errors import BatchgateError
from batchgate.files.rows import read_lines
from batchgate.topology.load import parse_topology
from batchgate.trial.trace import TraceOptions, read_trace
from batchgate.trial.traffic import gather

TOPOLOGY = parse_topology(
    {
        "name": "t",
        "kafka": {"bootstrap.servers": "127.0.0.1:9"},
        "destination": {"kind": "http", "url": "http://127.0.0.1:9/"},
        "classes": {"bulk": {}},
    }
)


def traffic(text, limit=100, speed=1.0, **options):
    notes = []
    found = read_trace(TOPOLOGY, "-", read_lines(io.BytesIO(text.encode())), TraceOptions(**options), notes)
    return gather("the trace", found, notes, limit=limit, speed=speed)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,tenant,weight\n0,a,10\n1.5,b,2.5\n", {}),
        ("time,tenant,weight\n1.5,b,2.5\n0,a,10\n", {}),
        ("Export\n\nTime;Tenant;Tokens\n0;a;10\n1,5;b;2,5\n", {}),
        ("TIMESTAMP,tenant,ContextTokens\r\n2023-11-16 18:17:03.9799600,a,10\r\n2023-11-16 18:17:05.4799600,b,2.5", {}),
        ("ts,tenant,weight\n2027-01-01T00:00:00Z,a,10\n2027-01-01T05:30:01.5+05:30,b,2.5\n", {}),
        ("ts,tenant,weight\n1800000000000,a,10\n1800000001500,b,2.5\n", {}),
        ("ts,tenant,weight\n1800000000000000000,a,10\n1800000001500000000,b,2.5\n", {}),
        ("time,tenant,weight\n0,a,10\n1500,b,2.5\n", {"time_unit": "ms"}),
        ("when,org,size\n0,a,10\n1.5,b,2.5\n", {"columns": {"time": "when", "tenant": "org", "weight": "size"}}),
        ('{"time": 0, "tenant": "a", "weight": 10}\n{"weight": "2.5", "time": 1.5, "tenant": "b", "x": [1]}\n', {}),
    ],
)
def test_a_trace_reads_the_same_however_it_was_written(text, options):
    found = [(each.at, each.tenant, each.item.weight, each.size) for each in traffic(text, **options).arrivals]
    assert found == [(0, "a", 10, 200), (pytest.approx(1.5, abs=1e-5), "b", 2.5, 200)]


def test_the_other_roles_are_read_and_the_notes_say_how():
    text = "time,deadline,class,priority,order key,bytes,GeneratedTokens,note\n"
    text += "10,14,bulk,-2,k,50,7,x\n30,,,,,,,\n40,,,,,,,\n"
    found = traffic(text, limit=2, speed=10)
    first, second = found.arrivals
    assert (first.slack, first.size, first.output_tokens) == (4, 50, 7)
    assert (first.item.class_, first.item.priority, first.item.order_key) == ("bulk", -2, "k")
    assert (second.at, second.slack) == (2, None)
    for words in ("GeneratedTokens as output_tokens", "Not used: note", "read as seconds", "first 2 items"):
        assert words in " ".join(found.notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("when,weight\n0,1\n", {}, "--column time=NAME"),
        ('{"when": 0}\n', {}, "Line 1: .*--column time=NAME"),
        ("time,weight\n0,1\n", {"columns": {"weight": "tokns"}}, "no column 'tokns'"),
        ("time,weight,tokens\n0,1,2\n", {}, "could both be the weight"),
        ("time,weight\n0,1\n1,-3\n", {}, "Line 3: column 'weight'"),
        ("time\n01/02/2027 10:00\n", {}, "Line 2: .*--time-format"),
        ("time\n2027-01-01T00:00Z\n5\n", {}, "Line 3: .*not written like"),
        ("time\n1.8E+12\n", {}, "Line 2: .*lost digits"),
        ("time,deadline\n2027-01-01T00:00Z,30\n", {}, "Line 2: .*--column slack=NAME"),
        ("time,class\n0,Bulk\n", {}, "Line 2: .*no class 'Bulk'"),
        ("time,tenant\n0,a\n1,\n", {}, "Line 3: the tenant"),
        ('{"time": 0}\n{"time": 1, "tenant": "a"}\n', {}, "Line 1: the tenant is missing"),
        ("time\tweight\n0,5\t4.808\n", {}, "Line 2: .*--decimal"),
        ("time\n0\n90000000\n", {}, "Check the times and their unit"),
        ("time\n", {}, "no items"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(text, options, message):
    with pytest.raises(BatchgateError, match=message):
        traffic(text, **options)
