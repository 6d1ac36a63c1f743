import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgate.errors import TopologyError
from batchgate.store import BadReference, Store, StoreUnavailable, tenant_folder
from batchgate.topology.schema import StoreSettings
from tests.support.waiting import free_port


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    table = {"url": str(tmp_path)} if request.param == "folder" else request.getfixturevalue("s3").settings()
    return Store(StoreSettings(**table, segment=1000))


def code_of(call, *arguments):
    with pytest.raises(BadReference) as raised:
        call(*arguments)
    return raised.value.code


@pytest.mark.parametrize("tenant", ["acme", "../acme", "a/b", "..", "büro 100%", "x" * 1000, "nul\0"])
def test_any_tenant_reads_back_what_it_stored(store, tenant):
    ref, size = store.put_payload(tenant, b'{"a": 1}')
    assert (store.get(tenant, ref), size) == (b'{"a": 1}', 8)
    assert code_of(store.get, "other", ref) == "ref_forbidden"


def test_storing_a_file_again_leaves_its_reader_undisturbed(store, tmp_path):
    file = tmp_path / "Rows.CSV"
    file.write_bytes(b"a,b\n" * 700)
    stored = store.put_file("acme", file)
    pinned = store.pin("acme", stored.ref)
    assert store.put_file("acme", file) == stored
    assert stored.ref.endswith(".csv")
    assert b"".join(store.blocks(pinned)) == file.read_bytes()


def test_blocks_of_two_objects_are_never_joined(store):
    ref = store.put("acme", "a.bin", b"a" * 2500)
    blocks = store.blocks(store.pin("acme", ref))
    assert next(blocks) == b"a" * 1000
    store.put("acme", "a.bin", b"b" * 2500)
    assert code_of(next, blocks) == "ref_changed"


def test_a_missing_object_is_the_items_fault(store):
    store.put("acme", "a.bin", b"a")
    for ref in ["acme/b.bin", "acme/a.bin/b", "acme/" + "n" * 300]:
        assert code_of(store.get, "acme", ref) == "ref_missing"


@pytest.mark.parametrize(
    "ref",
    [
        *["acme2/a", "acme", "acme/", "acme/../acme2/a", "acme/./a", "acme//a", "/acme/a", "acme/..\\acme2\\a"],
        *["Acme/a", "acme/a\0", "acme/a#1", "s3://other/acme/a", "acme/" + "a/" * 500 + "a"],
    ],
)
def test_a_ref_outside_its_tenants_folder_is_refused(tmp_path, ref):
    store = Store(StoreSettings(url=str(tmp_path)))
    for tenant in ("acme", "acme2"):
        store.put(tenant, "a", b"1")
    assert code_of(store.get, "acme", ref) == "ref_forbidden"


def test_a_ref_may_start_with_the_stores_own_address(tmp_path):
    store = Store(StoreSettings(url=(tmp_path / "s").as_uri()))
    store.put("acme", "a", b"1")
    assert store.get("acme", f"{tmp_path}/s/acme/a") == b"1"
    assert code_of(store.get, "acme", f"{tmp_path}/s2/acme/a") == "ref_forbidden"


def test_links_and_pipes_lead_nowhere(tmp_path):
    store = Store(StoreSettings(url=str(tmp_path)))
    for tenant in ("acme", "acme2"):
        store.put(tenant, "a", tenant.encode())
    (tmp_path / "acme/file").symlink_to(tmp_path / "acme2/a")
    (tmp_path / "acme/payloads").symlink_to(tmp_path / "acme2")
    (tmp_path / "acme/own").symlink_to(tmp_path / "acme/a")
    (tmp_path / "alias").symlink_to(tmp_path / "acme2")
    os.mkfifo(tmp_path / "acme/pipe")
    for ref in ["acme/file", "acme/payloads/a", "acme/pipe", "alias/a"]:
        assert code_of(store.get, ref.partition("/")[0], ref) == "ref_forbidden"
    assert code_of(store.put_payload, "acme", b"1") == "ref_forbidden"
    assert store.get("acme", "acme/own") == b"acme"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("a./%~2EFé", min_size=1, max_size=4) | st.text(min_size=1), unique=True))
def test_tenants_never_share_a_folder(tenants):
    folders = {tenant_folder(tenant) for tenant in tenants}
    assert len(folders) == len(tenants)
    assert not any("/" in folder or folder.startswith(".") for folder in folders)


def test_a_store_that_is_gone_or_closed_is_no_items_fault(s3, tmp_path):
    for table, cause in [
        ({"url": str(tmp_path / "unmounted")}, "operator"),
        (s3.settings() | {"url": "s3://no-such-bucket"}, None),
        (s3.settings() | {"options": s3.options | {"secret_access_key": "wrong-secret"}}, "operator"),
        (s3.settings() | {"options": s3.options | {"endpoint": f"http://127.0.0.1:{free_port()}"}}, "outage"),
    ]:
        with pytest.raises(StoreUnavailable) as raised:
            Store(StoreSettings(**table)).get("acme", "acme/a")
        assert cause in (None, raised.value.cause)
        assert "wrong-secret" not in str(raised.value)


def test_json_that_no_segment_could_hold_is_refused_before_it_is_published(tmp_path):
    store = Store(StoreSettings(url=str(tmp_path), segment=10))
    assert code_of(store.put_payload, "acme", b'"0123456789"') == "too_large"


def test_wrong_settings_are_named(s3):
    with pytest.raises(TopologyError, match="s3://BUCKET"):
        Store(StoreSettings(url="ftp://127.0.0.1/files"))
    with pytest.raises(TopologyError, match="regoin"):
        Store(StoreSettings(url="s3://payloads", options=s3.options | {"regoin": "x"}))
