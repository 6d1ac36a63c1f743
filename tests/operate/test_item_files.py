import io
import json

import msgspec
import pytest

from batchgate.files.rows import BadLine, read_lines
from batchgate.operate.item_files import CsvOptions, csv_items, json_items


def plain(found):
    return [(tenant, json.loads(msgspec.json.encode(item))) for _, tenant, item in found]


def from_csv(text, ignored=None, **options):
    lines = read_lines(io.BytesIO(text.encode()))
    return plain(csv_items(lines, CsvOptions(**options), set() if ignored is None else ignored))


def from_json(text, ignored):
    return plain(json_items(read_lines(io.BytesIO(text.encode())), ignored))


def test_known_columns_are_fields_and_the_others_are_the_payload_as_text():
    text = (
        "Tenant;ID;Version;Order key;dependsOn;weight;deadline;expires;size;Zip Code\n"
        'acme;007;2;k;"a, b";2,5;2027-02-01T12:00Z;1801483200000;XL;01234\n'
        ";8;;;;;;;;\n"
    )
    first = {"id": "007", "version": 2, "order_key": "k", "depends_on": ["a", "b"], "weight": 2.5}
    first |= {"deadline": "2027-02-01T12:00:00Z", "expires": 1801483200000}
    assert from_csv(text) == [
        ("acme", first | {"payload": {"size": "XL", "Zip Code": "01234"}}),
        (None, {"id": "8", "payload": {"size": "", "Zip Code": ""}}),
    ]


def test_a_stated_decimal_mark_settles_a_file_with_both():
    found = from_csv("id\tweight\n1e5\t12.000\n2\t2,5\n", decimal="comma")
    assert [(item["id"], item["weight"]) for _, item in found] == [("1e5", 12000), ("2", 2.5)]


def test_a_payload_column_holds_json_or_text_and_other_columns_are_reported():
    ignored = set()
    found = from_csv('id,payload,note\n1,"{""n"": 1}",x\n2,007,y\n', ignored)
    assert [item["payload"] for _, item in found] == [{"n": 1}, "007"]
    assert ignored == {"note"}
    assert from_csv("id,payload\n1,[urgent] call\n", text_payload=True)[0][1]["payload"] == "[urgent] call"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,payload\n1,[urgent] call\n", "Line 2: column 'payload'.*--text-payload"),
        ("id,payload\n1,\n", "Line 2: .*neither `payload` nor `ref`"),
        ("id,text\n1,a\n,total\n", "Line 3: the row has no id"),
        ("id,weight\n1,-1\n", r"Line 2: .*\$\.weight"),
        ("id,deadline\n1,1801483200\n", "Line 2: .*too small for epoch milliseconds"),
        ("id,deadline\n1,46419\n", "Line 2: .*too small for epoch milliseconds"),
        ("id,deadline\n1,01.02.2027\n", "Line 2: .*--time-format"),
        ("id\tweight\n1\t2,5\n2\t12.000\n", "Line 3: .*'12.000' could .* also has '2,5'.*--decimal"),
        ("id\tweight\n1\t12.000\n2\t2,5\n", "Line 3: .*'12.000' could .* also has '2,5'.*--decimal"),
        ("id,text\n1.23457E+11,a\n", "Line 2: column 'id'.*lost digits"),
        ("id,depends_on\n1,[1]\n", "Line 2: column 'depends_on'"),
        ("id,Order Key,order_key\n", "Line 1: .*both mean `order_key`"),
    ],
)
def test_a_bad_row_is_named(text, message):
    with pytest.raises(BadLine, match=message):
        from_csv(text)


def test_json_lines_give_their_tenant_and_report_unknown_fields():
    ignored = set()
    text = '{"tenant": "a", "id": "1", "class": "c", "payload": 1}\n{"id": "2", "payload": null, "prority": 3}\n'
    assert from_json(text, ignored) == [
        ("a", {"id": "1", "class": "c", "payload": 1}),
        (None, {"id": "2", "payload": None}),
    ]
    assert ignored == {"prority"}


@pytest.mark.parametrize("line", ['{"id": 1, "payload": 1}', '{"id": "1", "payload": 1, "tenant": 5}', '{"id": }'])
def test_a_bad_json_line_is_named(line):
    with pytest.raises(BadLine, match="Line 2: "):
        from_json(f"\n{line}\n", set())
