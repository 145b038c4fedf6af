import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import fsspec
import pytest

from app.core.settings import StartupError
from app.core.store import keep, named, release
from tests.support.api import (
    eventually,
    expect,
    is_stored,
    serving,
    small_model,
    small_spec,
    submit,
)
from tests.support.programs import free_port, missing
from tests.support.protocol_worker import ProtocolWorker


def test_a_sweep_never_takes_a_file_that_is_being_stored_again(client, service):
    def store_read_and_release(owner):
        for _ in range(15):
            with service.store.scratch_folder() as folder:
                (folder / "file").write_bytes(b"shared")
                with (
                    service.store.adding(folder / "file") as file,
                    service.database.write() as session,
                ):
                    keep(session, owner, file)
            assert list(service.store.read(named(file, "the test"))) == [b"shared"]
            with service.database.write() as session:
                release(session, owner)
            service.store.sweep()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(store_read_and_release, "ab"))
    eventually(lambda: not is_stored(client, b"shared"))


def test_the_scratch_files_of_a_killed_service_go_and_those_in_use_stay(sqlite_client):
    store = sqlite_client.app.state.service.store
    with store.scratch_folder() as in_use:
        left_behind = shutil.copytree(in_use, in_use.with_name("left behind"))
        store.clear_abandoned_scratch()
        assert (in_use.exists(), left_behind.exists()) == (True, False)


def test_a_full_disk_is_a_507_that_damages_nothing(sqlite_client, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    job_id = submit(sqlite_client)
    lease = ProtocolWorker(sqlite_client).start()
    lease.checkpoint(1, model=b"safe")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        refusal = expect(lease.request("PUT", "/checkpoints/2/model", content=b"torn"), 507)
    assert "disk is full" in refusal["detail"]
    assert not is_stored(sqlite_client, b"torn")
    assert not any(sqlite_client.app.state.service.settings.data_dir.rglob("*.partial"))
    assert sqlite_client.get(f"/v1/jobs/{job_id}/model").content == b"safe"
    lease.checkpoint(2)


@pytest.fixture
def s3(monkeypatch):
    try:
        from moto.server import ThreadedMotoServer
    except ImportError:
        missing("moto is not installed")
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    files = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    files.mkdir("bucket")
    yield files
    server.stop()


@pytest.mark.slow
def test_the_store_works_on_s3(s3, tmp_path):
    with serving(data_dir=tmp_path, store_url="s3://bucket/stepcell") as client:
        expect(client.get("/readyz"))
        built_in, job_id = s3.find("bucket/stepcell"), submit(client)
        lease = ProtocolWorker(client).start()
        dataset = lease.assignment.dataset
        assert len(lease.request("GET", f"/files/{dataset.sha256}").content) == dataset.size
        lease.checkpoint(1, model=small_model(1))
        lease.succeed()
        assert client.get(f"/v1/jobs/{job_id}/model").content == small_model(1)
        expect(client.post("/v1/jobs/validate", json=small_spec(init={"job": job_id})))
        assert len(s3.find("bucket/stepcell")) == len(built_in) + 2
        (model,) = s3.glob(f"bucket/**/{sha256(small_model(1)).hexdigest()}")
        s3.pipe_file(model, small_model(2))
        expect(client.get(f"/v1/jobs/{job_id}/model"), 410)
        other_job = submit(client)
        lease.worker.start().checkpoint(1, model=small_model(1))
        assert client.get(f"/v1/jobs/{job_id}/model").content == small_model(1)
        expect(client.post(f"/v1/jobs/{other_job}/cancel"))
        expect(client.delete(f"/v1/jobs/{other_job}"), 204)
        expect(client.delete(f"/v1/jobs/{job_id}"), 204)
        eventually(lambda: s3.find("bucket/stepcell") == built_in)
    assert not (tmp_path / "files").exists()
    with (
        pytest.raises(StartupError, match="absent"),
        serving(data_dir=tmp_path, store_url="s3://absent"),
    ):
        pass
