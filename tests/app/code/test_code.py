import io
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from tests.support.api import (
    ADMIN_TOKEN,
    expect,
    get_job,
    refused_fields,
    serving,
    small_spec,
    submit,
    token_headers,
)
from tests.support.protocol_worker import ProtocolWorker

NETWORK = {"type": "python", "target": "nets:Net"}


def zipped(files):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def admin(tmp_path):
    with serving(data_dir=tmp_path, admin_token=ADMIN_TOKEN, allow_code=True) as client:
        yield client


def test_code_reaches_only_a_worker_that_allows_it(secured):
    code = expect(secured.post("/v1/code?module=nets", content=b"raise SystemExit"), 201)
    littered = zipped({"nets.py": "raise SystemExit", "__MACOSX/._nets.py": "x"})
    assert expect(secured.post("/v1/code", content=littered), 201) == code
    wrapped = zipped({"nets-main/nets.py": "raise SystemExit"})
    assert expect(secured.post("/v1/code", content=wrapped), 201) == code
    job_id = submit(secured, network=NETWORK, code={"sha256": code["sha256"]})
    assert ProtocolWorker(secured, "plain").claim().start == ()
    assert "--allow-code" in get_job(secured, job_id)["reason"]["message"]
    lease = ProtocolWorker(secured, allow_code=True).start()
    archive = lease.request("GET", f"/files/{lease.assignment.code.sha256}").content
    assert ZipFile(io.BytesIO(archive)).read("nets.py") == b"raise SystemExit"


def test_running_code_needs_the_code_scope_also_in_a_fork(admin):
    code = {"sha256": expect(admin.post("/v1/code?module=nets", content=b"x = 1"), 201)["sha256"]}
    plain = token_headers(admin, "plain", "read", "submit")
    expect(admin.post("/v1/jobs", json=small_spec(network=NETWORK, code=code), headers=plain), 403)
    job_id = submit(
        admin, token_headers(admin, "coder", "submit", "code"), network=NETWORK, code=code
    )
    ProtocolWorker(admin, allow_code=True).start().checkpoint(1)
    expect(admin.post(f"/v1/jobs/{job_id}/fork", headers=plain), 403)

    misnamed = small_spec(network={**NETWORK, "target": "net:Net"}, code=code)
    assert "'nets'" in refused_fields(admin.post("/v1/jobs", json=misnamed))["network.target"]
    unknown = small_spec(network=NETWORK, code={"sha256": "0" * 64})
    assert "code.sha256" in refused_fields(admin.post("/v1/jobs", json=unknown))


def test_code_is_off_unless_the_operator_switches_it_on(sqlite_client):
    assert (
        "--allow-code"
        in expect(sqlite_client.post("/v1/code?module=a", content=b"1"), 403)["detail"]
    )
    spec = small_spec(network=NETWORK, code={"sha256": "0" * 64})
    expect(sqlite_client.post("/v1/jobs", json=spec), 403)


def test_a_bad_upload_is_refused_with_its_cause(admin):
    for body, expected, cause in [
        (b"x = 1", 422, "?module=NAME"),
        (zipped({"../up.py": ""}), 422, "outside its folder"),
        (zipped({"notes.txt": ""}), 422, "no module"),
        (zipped({"big.py": bytes(33 * 2**20)}), 413, "expands past"),
    ]:
        assert cause in expect(admin.post("/v1/code", content=body), expected)["detail"]
