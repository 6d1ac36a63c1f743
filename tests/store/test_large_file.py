import json

import pytest

from tests.support.waiting import wait_until

ROWS = 200_000
NOTE = 'a "quoted", wrapped\nnote ' + "x" * 975
TOPOLOGY = """
[source]
partitions = 1
[store]
url = "{url}"
options = {{ {options} }}
[destination]
kind = "postgres"
url = "{database}"
table = "{table}"
columns = {{ tenant = "tenant", n = "payload.n", note = "payload.note", position = "position" }}
"""


@pytest.mark.timeout(900)
def test_a_200_mb_csv_reaches_postgres_once_though_its_worker_is_killed_twice(project, postgres, s3, tmp_path):
    table = postgres.table("tenant text, n int, note text, position bigint, PRIMARY KEY (tenant, n)")
    store = s3.settings()
    options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in store["options"].items())
    p = project(TOPOLOGY.format(url=store["url"], options=options, database=postgres.url, table=table))
    file = tmp_path / "rows.csv"
    with file.open("w", newline="") as rows:
        rows.write("n,note\r\n")
        rows.writelines(f'{n},"{NOTE.replace('"', '""')}"\r\n' for n in range(ROWS))
    assert file.stat().st_size > 200_000_000
    p.cli("send", file, "--by-ref", "--tenant", "acme")
    file.unlink()

    def versions(n):
        return postgres.query(f"SELECT xmin::text FROM {table} WHERE tenant = 'acme' AND n = $1", n)

    # A trigger stalls the load at a row in the second segment, and then at one in the fourth.
    postgres.query(f"CREATE TABLE {table}_gate AS SELECT unnest(ARRAY[70000, 170000]) AS n")
    wait = f"WHILE EXISTS (SELECT FROM {table}_gate WHERE n = NEW.n) LOOP PERFORM pg_sleep(0.05); END LOOP"
    postgres.query(f"CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {wait}; RETURN NEW; END'")
    when = "WHEN (NEW.n IN (70000, 170000))"
    postgres.query(f"CREATE TRIGGER gate BEFORE INSERT ON {table} FOR EACH ROW {when} EXECUTE FUNCTION {table}()")

    p.start("run", "--lane", "light", "--instance", "a")
    finished = {}
    for stall, earlier_row in [(70_000, 0), (170_000, 120_000)]:
        heavy = p.start("run", "--lane", "heavy", "--instance", "a")
        wait_until(lambda stall=stall: versions(stall - 5000), f"the rows before {stall}", 240)
        heavy.kill()
        heavy.wait()
        finished[earlier_row] = versions(earlier_row)
        postgres.query(f"DELETE FROM {table}_gate WHERE n = $1", stall)
    p.start("run", "--lane", "heavy", "--instance", "a")

    [outcome] = p.outcomes(at_least=1, timeout=240)
    assert (outcome["status"], outcome["lane"]) == ("succeeded", "heavy"), outcome
    assert (outcome["result"]["rows"], outcome["result"]["segments"]) == (ROWS, 5)
    summary = f"SELECT count(*), min(n), max(n), bool_and(note = $1) FROM {table}"
    assert postgres.query(summary, NOTE) == [(ROWS, 0, ROWS - 1, True)]
    assert {n: versions(n) for n in finished} == finished, "a finished segment was written again"
    p.cli("audit", "--wait", "90s")
    postgres.query(f"DROP TABLE {table}")
