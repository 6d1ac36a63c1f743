import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgate.files.rows import BadLine, format_of, json_lines, read_lines
from batchgate.files.tables import Table


def lines(data, encoding="utf-8-sig"):
    return read_lines(io.BytesIO(data if isinstance(data, bytes) else data.encode()), encoding)


def rows(data, encoding="utf-8-sig"):
    return [cells[:2] for _, cells in Table(lines(data, encoding), ["id"])]


@pytest.mark.parametrize(
    "text",
    [
        'id,text\n007,"é, b"\n8,c\n',
        '\ufeffid,text\r\n007,"é, b"\r\n8,c',
        'id,text\r007,"é, b"\r8,c\r',
        "sep=;\nID;text\n007;é, b\n8;c\n",
        "id\ttext\n007\té, b\n8\tc\n",
        'March export,\n,\nid,text\n\n007,"é, b"\n,\n8,c\n\n',
        'id , text\n007 , "é, b"\n 8, c \n',
        'id,text,,\n007,"é, b",,\n8,c\n',
        'id,text\n007,"é, b"\n\ufeffid,text\n8,c\n',
        '"id","text"\n007,"é, b"\n\ufeff"id","text"\n8,c\n',
        "sep=^\nid^text\n007^é, b\n8^c\n",
        "sep=,\nid;text\n007;é, b\n8;c\n",
        'id,"long\ntext"\n007,"é, b"\n8,c\n',
        '"March export\nid,text\n007,"é, b"\n8,c\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert rows(text) == [["007", "é, b"], ["8", "c"]]


def test_a_heading_that_is_wrapped_in_its_cell_is_read_whole():
    table = Table(lines('"Unit\r\nprice";id\r\n5;a\r\n'), ["id"])
    assert (table.headings, list(table)) == (["Unit\r\nprice", "id"], [(3, ["5", "a"])])


def test_a_declared_delimiter_is_not_the_header_of_events():
    table = Table(lines("sep=;\na;b\n1;2\n"), [])
    assert (table.headings, list(table)) == (["a", "b"], [(3, ["1", "2"])])


def test_total_is_an_id_unless_it_closes_the_table_with_sums():
    assert rows("id,n,text\ntotal,5,\n1,6,a\ntotal,,b\n") == [["total", "5"], ["1", "6"], ["total", ""]]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12), min_size=1, max_size=4))
def test_quoted_cells_come_back_exactly(texts):
    written = io.StringIO()
    expected = [[str(number), text] for number, text in enumerate(texts)]
    csv.writer(written, quoting=csv.QUOTE_ALL).writerows([["id", "text"], *expected])
    assert rows(written.getvalue()) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('id,text\n1,"two\nlines"\n2,a,b\n', "Line 4: the row has 3 cells"),
        ("id,text\n1\n", "Line 2: the row has 1 cells"),
        ('id,text\n1,"open\n2,b\n', "Line 2: a quote"),
        ('id,"long\ntext"\n1\n', "Line 3: the row has 1 cells"),
        ("id,text,count\n1,a,5\nTotal,,5\n\n", "Line 3: the last row is a total"),
        ("id,text,text\n", "Line 1: two columns"),
        ("id,,text\n1,stray,a\n", "Line 2: column 2 has a value but no name"),
        ("\n1,a\n2,b\n", "Line 2: .* named `id`"),
        ("id,text\n1,a\n2,é\n".encode("cp1252"), "Line 3: .*--encoding"),
        ("id,text\n".encode("utf-16"), "Line 1: .*--encoding"),
        ("id,text\n".encode("utf-16-le"), "Line 1: .*--encoding"),
    ],
)
def test_a_bad_table_is_refused_by_line(data, message):
    with pytest.raises(BadLine, match=message):
        rows(data)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_it_is_named(encoding):
    assert rows("id,text\n1,é\n".encode(encoding), encoding) == [["1", "é"]]


def test_json_lines_keep_their_numbers_and_unicode_line_separators():
    found = json_lines(lines('\ufeff{"a": "x\u2028y"}\r\n\n\ufeff{"b": 2}'))
    assert list(found) == [(1, '{"a": "x\u2028y"}'), (3, '{"b": 2}')]


@pytest.mark.parametrize("text", ['[{"a": 1}]', '{\n"a": 1\n}', '{"a": 1},'])
def test_other_json_is_refused_with_a_way_to_convert_it(text):
    with pytest.raises(BadLine, match=r"Line 1: .*jq -c"):
        list(json_lines(lines(text)))


@pytest.mark.parametrize(
    ("name", "text", "format"), [("-", '\n{"id": 1}', "jsonl"), ("-", "id", "csv"), ("A.TSV", "{", "csv")]
)
def test_the_format_follows_the_name_or_the_first_line(name, text, format):
    found, rest = format_of(name, lines(text))
    assert (found, [line for _, line in rest]) == (format, [text.strip()])
