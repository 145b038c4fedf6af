import gzip
import subprocess
import sys

import numpy as np
import pytest

from tests.support.api import expect, serving, small_spec, submit, token_headers
from tests.support.datasets import npz_bytes

POINTS = npz_bytes(x=np.zeros((40, 2)), y=np.arange(40) % 3)


def upload(client, name="points", headers=None):
    return expect(
        client.put(f"/v1/datasets/{name}?format=npz", content=POINTS, headers=headers), 201
    )


def test_each_upload_is_a_version_whose_number_is_never_used_again(client):
    first, second = upload(client), upload(client)
    assert (first["version"], second["version"], first["rows"]) == (1, 2, 40)
    assert [(a["name"], a["shape"], a["maximum"]) for a in first["arrays"]] == [
        ("x", [2], 0),
        ("y", [], 2),
    ]
    assert expect(client.get("/v1/datasets/points")) == second

    newest = expect(client.get("/v1/datasets/points/versions?limit=1"))
    older = expect(client.get(f"/v1/datasets/points/versions?after={newest['next']}"))
    assert newest["items"] + older["items"] == [second, first]
    start = expect(client.get("/v1/datasets?limit=2"))
    rest = expect(client.get(f"/v1/datasets?after={start['next']}"))
    assert [item["name"] for item in start["items"]] == ["diabetes", "digits"]
    assert rest == {"items": [second], "next": None}

    expect(client.delete("/v1/datasets/points?version=2"), 204)
    assert expect(client.get("/v1/datasets/points")) == first
    expect(client.get("/v1/datasets/points?version=2"), 404)
    assert upload(client)["version"] == 3


def test_a_dataset_is_deleted_only_once_its_jobs_have_ended(client, service):
    stored = upload(client)["sha256"]
    data = {"dataset": "points"}
    job = submit(client, data=data)
    assert job in expect(client.delete("/v1/datasets/points"), 409)["detail"]
    assert client.post(f"/v1/jobs/{job}/cancel").is_success
    expect(client.delete("/v1/datasets/points"), 204)
    expect(client.post("/v1/jobs", json=small_spec(data=data)), 422)
    expect(client.delete(f"/v1/jobs/{job}"), 204)
    service.store.sweep()
    assert not list(service.settings.data_dir.rglob(stored))
    assert "built in" in expect(client.delete("/v1/datasets/digits"), 409)["detail"]


def test_a_damaged_built_in_dataset_is_written_again_at_the_next_start(tmp_path):
    with serving(data_dir=tmp_path) as client:
        before = expect(client.get("/v1/datasets/digits"))
    [file] = tmp_path.rglob(before["sha256"])
    whole = file.read_bytes()
    file.write_bytes(whole[:-200] + b"x" * 200)
    with serving(data_dir=tmp_path) as client:
        assert expect(client.get("/v1/datasets/digits")) == before
        client.app.state.service.store.sweep()
    assert file.read_bytes() == whole


def test_only_its_owner_deletes_a_dataset(tmp_path):
    with serving(data_dir=tmp_path, admin_token="an-admin-token-for-datasets") as client:
        ours, theirs = (token_headers(client, name, "submit") for name in ("ours", "theirs"))
        reader = token_headers(client, "reader", "read")
        expect(client.put("/v1/datasets/points?format=npz", content=POINTS, headers=reader), 403)
        assert upload(client, headers=ours)["owner"] == "ours"
        expect(client.delete("/v1/datasets/points", headers=theirs), 403)
        expect(client.delete("/v1/datasets/points", headers=ours), 204)


@pytest.fixture(scope="module")
def small_service(tmp_path_factory):
    with serving(data_dir=tmp_path_factory.mktemp("service"), max_upload_bytes=10_000) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "field", "message"),
    [
        ("format=csv", "decimal", "line 2 has '1.250'"),
        ("format=npz", "body", "not an NPZ"),
        ("format=npz&decimal=comma", "decimal", "does not apply to npz"),
        ("format=csv&encoding=rot13", "encoding", "unknown encoding"),
        ("format=csv&decimals=comma", "decimals", "did you mean 'decimal'"),
        ("format=xlsx", "format", "'csv'"),
        ("", "format", "required"),
    ],
)
def test_a_refusal_names_the_option_and_leaves_nothing(small_service, query, field, message):
    reply = small_service.put(f"/v1/datasets/wrong?{query}", content="a;b\n1.250;1\n")
    [error] = expect(reply, 422)["errors"]
    assert error["field"] == field
    assert message in error["message"]
    expect(small_service.get("/v1/datasets/wrong"), 404)
    assert not list((small_service.app.state.service.settings.data_dir / "scratch").iterdir())


def test_options_reach_the_reader(small_service):
    url = "/v1/datasets/right?format=CSV&decimal=,&missing=-&missing=x"
    reply = expect(small_service.put(url, content="a;b\n1.250;-\nx;1\n"), 201)
    assert [(a["maximum"], a["missing"]) for a in reply["arrays"]] == [(1250, 1), (1, 1)]


@pytest.mark.parametrize(
    "content", [b"a" * 10_001, gzip.compress(b"a" * 10_001)], ids=["raw", "gzip"]
)
def test_an_upload_past_the_limit_gets_413(small_service, content):
    expect(small_service.put("/v1/datasets/big?format=text", content=content), 413)


@pytest.mark.slow
def test_the_service_loads_no_reader_library(tmp_path):
    script = (
        "import sys; from tests.support.api import serving\n"
        "with serving(data_dir=sys.argv[1]) as client:\n"
        "    print(client.get('/v1/datasets/digits').json()['rows'],\n"
        "          {'sklearn', 'polars', 'PIL', 'soundfile', 'scipy'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed == "1797 set()\n"
