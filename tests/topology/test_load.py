import sys

import pytest

from batchgate.errors import TopologyError
from batchgate.topology.advice import warnings_for
from batchgate.topology.load import load_topology
from batchgate.topology.policy import lane_policy
from batchgate.topology.units import Duration, Rate, Size

NAME = 'name = "invoices"\n'
KAFKA = '[kafka]\n"bootstrap.servers" = "127.0.0.1:9092"\n'
DESTINATION = '[destination]\nkind = "http"\nurl = "http://127.0.0.1:8080/"\n'
BASE = NAME + KAFKA + DESTINATION


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "topology.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_topology(path, **options)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "[bach]", "top level: unknown key `bach`. Did you mean `batch`?"),
        (BASE + "timout = '1s'", "[destination]: unknown key `timout`. Did you mean `timeout`?"),
        (BASE + "max_items = 5", "(`max_items` is a key of [batch].)"),
        (BASE + "[batch]\nmax_item = 5", "[batch]: unknown key `max_item`. Did you mean `max_items`?"),
        (BASE + "[classes.a]\nmax_wiat = '1s'", "[classes.a]: unknown key `max_wiat`. Did you mean `max_wait`?"),
        (BASE + "[classes.a]\nprioirty = 1", "Did you mean `priority`?"),
        (BASE + "[classes.a.destination]\nulr = ''", "[classes.a]: unknown key `ulr`. Did you mean `url`?"),
        (BASE + "[heavy]\nmin_byte = '1MB'", "[heavy]: unknown key `min_byte`. Did you mean `min_bytes`?"),
        (BASE + '[tenants.a]\n[tenants."*".budget]\nitem = "1/s"', '[tenants."*".budget]: unknown key `item`'),
        (BASE + "[[backpressure.lag]]\ngroup = 'g'\nmaxlag = 1", "[backpressure.lag]: unknown key `maxlag`"),
        (KAFKA + DESTINATION, "`name` is missing"),
        (NAME + KAFKA, "[destination] is missing"),
        (NAME + DESTINATION, "`bootstrap.servers` is missing"),
        (NAME + DESTINATION + "[kafka]\nbootstrap_servers = 'a'", "unknown key `bootstrap_servers`"),
        (NAME + KAFKA + "[destination]\nurl = 'http://a/'", "[destination]: `kind` is missing"),
        (NAME + KAFKA + "[destination]\nkind = 'htp'", "Did you mean `http`?"),
        (NAME + KAFKA + "[destination]\nkind = 'python'", "[destination]: `handler` is missing"),
        (BASE + "[classes.a]\nkind = 'python'", "[classes.a]: `handler` is missing"),
        (BASE + "[[batch]]", "[batch] must be a table"),
        (BASE + "[classes]\na = 1", "[classes.a] must be a table"),
        (BASE.replace("invoices", "my invoices"), "name: must start with a letter or digit"),
        (BASE + "[batch]\nmax_wait = 50", "[batch] max_wait: 50 needs a number and a unit"),
        (BASE + "[batch]\nmax_wait = '1,5s'", "[batch] max_wait: '1,5s' needs a number and a unit"),
        (BASE + "[batch]\nmax_items = 1.000", "[batch] max_items: must be a whole number"),
        (BASE + "[batch]\nmax_items = true", "[batch] max_items: expected a whole number, got true or false"),
        (BASE + "[batch]\nmax_bytes = '0MB'", "[batch] max_bytes: must be more than zero"),
        (BASE + "[batch]\nmin_items = 101", "[batch]: min_items (101) is above max_items (100)"),
        (BASE + "[batch]\nmin_items = 5\n[classes.a]\nmax_items = 1", "[classes.a]: min_items (5) is above"),
        (BASE + "[classes.a]\ntimeout = '0s'", "[classes.a] timeout: must be more than zero"),
        (BASE + "[classes.a]\npriority = nan", "[classes.a] priority: must be a finite number"),
        (BASE + "[classes.a]\nlane = 'slow'", "[classes.a] lane: 'slow' is not one of heavy, light"),
        (BASE + "[classes.a]\nmax_items = 1\nbatch.max_items = 2", "`max_items` is set here and in [classes.a.batch]"),
        (BASE + "[heavy]\nurl = 'nowhere'", "[heavy]: `url` must start with http"),
        (BASE + "[backpressure]\nmemory = '1MB'", "Raise it to at least 2MB"),
        (BASE + "[topics]\ndead = 'invoices.items'", "[topics] items and [topics] dead are both `invoices.items`"),
        (BASE + "[topics]\ndead = 'a b'", "[topics] dead: Kafka allows"),
        (NAME + DESTINATION + KAFKA + "acks = 1", "[kafka]: remove `acks`"),
        (NAME + DESTINATION + KAFKA + "enable.auto.commit = true", "[kafka]: remove `enable.auto.commit`"),
        (NAME + DESTINATION + KAFKA + "bootstrap.servers = 'b'", "`bootstrap.servers` is set twice"),
        (BASE + "token = '${UNSET_A}${UNSET_B}'", "UNSET_A (in [destination] token), UNSET_B (in [destination] token)"),
        (BASE + "token = '${A B}'", "[destination] token: write a variable as ${NAME}"),
        (BASE + "token = ", "not valid TOML"),
        (BASE + "token =\N{NO-BREAK SPACE}'a'", "(at line 7, column 8). The character there is NO-BREAK SPACE"),
        (BASE + "[source]\nstart = 2026-01-02T03:04:05", "[source] start: '2026-01-02T03:04:05' is not"),
        (BASE + "[source]\nstart = 'first'", "[source] start: 'first' is not"),
        ((BASE + "# café").encode("cp1252"), "line 7 is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_table(load, text, message):
    with pytest.raises(TopologyError, match=r"topology\.toml: ") as failure:
        load(text)
    assert message in str(failure.value)


def test_variables_give_text_numbers_and_defaults(load, monkeypatch):
    monkeypatch.setenv("SIZE", "7")
    monkeypatch.setenv("SECRET", "${SIZE}")
    topology = load(BASE + "token = '${SECRET}$${KEPT}'\nidempotent = '${UNSET:-true}'\n[batch]\nmax_items = '${SIZE}'")
    assert topology.destination.token == "${SIZE}${KEPT}"
    assert topology.destination.idempotent is True
    assert topology.batch.max_items == 7


def test_a_value_from_the_environment_stays_out_of_messages(load, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter\\2\n")
    with pytest.raises(TopologyError, match=r"timeout: '\$\{SECRET\}' needs a number"):
        load(BASE + "timeout = '${SECRET}'")


def test_producers_and_readers_need_none_of_the_destinations_variables(load):
    overrides = "[heavy]\nkind = 'python'\nhandler = '${B}'\n[classes.a]\nweight = 3\ntoken = '${C}'"
    topology = load(BASE + "idempotent = true\ntoken = '${A}'\n" + overrides, destination=False)
    assert topology.destination.idempotent
    assert lane_policy(topology, "heavy").classes["a"].settings.weight == 3


def test_kafka_keys_work_without_quotes(load):
    topology = load(NAME + DESTINATION + "[kafka]\nbootstrap.servers = ['a:1', 'b:2']\nlinger.ms = 5\nacks = 'all'")
    assert topology.kafka == {"bootstrap.servers": "a:1,b:2", "linger.ms": 5}


def test_tenants_inherit_each_default_that_they_do_not_replace(load):
    defaults = "[tenants.'*']\nconcurrency = 2\nbudget = {items = '5/s', requests = '1/s'}\n"
    topology = load(BASE + defaults + "[tenants.acme.budget]\nitems = '9/s'")
    acme = topology.tenant("acme")
    assert (acme.concurrency, acme.budget.items, acme.budget.requests) == (2, Rate(9, 1), Rate(1, 1))
    assert topology.tenant("other").budget.items == Rate(5, 1)


def test_a_start_time_may_be_a_toml_time_or_text(load):
    source = BASE + "[source]\ntopic = 'orders'\nstart = "
    assert load(source + "2026-01-02T03:04:05Z").source == load(source + "'2026-01-02T03:04:05+00:00'").source


def test_paths_and_handlers_are_found_beside_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    python = "[destination]\nkind = 'python'\nhandler = 'mine:handle'\n"
    topology = load(NAME + python + KAFKA + "ssl.ca.location = 'ca.pem'\n[store]\nurl = 'blobs'")
    assert topology.kafka["ssl.ca.location"] == str(tmp_path / "ca.pem")
    assert topology.store.url == str(tmp_path / "blobs")
    assert sys.path[-1] == str(tmp_path)


def test_a_file_saved_on_windows_loads_the_same(load):
    assert load(BASE.replace("\n", "\r\n").encode("utf-8-sig")) == load(BASE)


@pytest.mark.parametrize(
    ("kind", "written", "value", "shown"),
    [
        (Duration, "1.5 Seconds", 1.5, "1500ms"),
        (Duration, "120s", 120, "2m"),
        (Duration, 0, 0, "0ms"),
        (Size, "512Mi", 512 * 2**20, "512MiB"),
        (Size, "1.001kb", 1001, "1001B"),
        (Rate, "20k / minute", Rate(20_000, 60), "20000/1m"),
    ],
)
def test_units_are_read_as_people_write_them(kind, written, value, shown):
    assert kind.parse(written) == value == kind.parse(shown)
    assert kind.parse(written).text == shown


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("[classes.a]\ndeadline = '1s'\nmax_wait = '2s'", "a window of 2s (max_wait) cannot meet the deadline of 1s"),
        ("[classes.a]\ndeadline = '1s'\n[schedule]\nlater_stages = '1s'", "leaves no time for the call"),
        ("[classes.critical]\nmax_wait = '1s'", "max_wait does nothing: a critical class never waits"),
        ("[classes.a]\nlane = 'heavy'\nmax_items = 5", "max_items does nothing"),
        ("[classes.a]\nweight = 9\n[heavy]\nmin_weight = 8", "every item that states no weight is diverted"),
        ("[backpressure]\ntarget_latency = '2m'", "target_latency does nothing"),
        ("[schedule]\npolicy = 'fifo'\nimpact = 1", "[schedule] impact does nothing"),
        ("[tenants.a]\nwhen_full = 'evict'", "[tenants.a] when_full does nothing without max_backlog"),
    ],
)
def test_a_setting_that_cannot_work_gets_one_warning(load, text, warning):
    [found] = warnings_for(load(BASE + text))
    assert warning in found
