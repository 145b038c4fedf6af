"""Every route, with each scope, as the owner and as another owner. A new route needs a row."""

import re
import shutil
from dataclasses import dataclass, field
from typing import get_args

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import update

from app.datasets import conversion
from app.tokens.tables import Scope, Token
from jobs.data.convert import convert
from jobs.protocol import LEASE_TOKEN_HEADER
from jobs.spec.features import SOFTWARE_FEATURES
from tests.app.evaluations.conftest import KINDS, digits_model  # noqa: F401
from tests.support.api import (
    ADMIN_TOKEN,
    act,
    eventually,
    expect,
    serving,
    small_model,
    small_spec,
    submit,
    token_headers,
)
from tests.support.protocol_worker import ProtocolWorker

SETTINGS = {"admin_token": ADMIN_TOKEN, "allow_code": True, "lease_seconds": 3600}
SCOPES = get_args(Scope)


@dataclass
class Row:
    route: str
    """`{job_id}` and the like are filled in from `things`, or from the thing that `on` names."""
    scopes: str
    """Any one of these, or `admin`, gets the statuses below. Every other token gets 403."""
    owner: int
    other: int | str
    """An admin gets what the owner does."""
    on: str | None = None
    query: str = ""
    body: dict = field(default_factory=dict)


PUBLIC, ANY = "no token", " ".join(SCOPES)
WITH_READ = "as the owner if the token also has `read`, else 403"
NO_LEASE = "409, also for an admin: a lease's owner is whoever has its token"

SPEC, MODEL, TABLE = {"json": small_spec()}, {"content": small_model()}, {"content": "x,y\n1,2\n"}
SPACE = {"seed": {"type": "int", "low": 0, "high": 9}}
SWEEP = {"json": {"spec": small_spec(device="gpu"), "space": SPACE, "trials": 1}}
STEP_0, NOBODY = {"json": {"step": 0}}, {"json": {"writers": []}}
POLICY, SCORES = {"json": {"participants": 2}}, {"json": {"rows": 1}}
ROWS, PROMPT = {"json": {"rows": [{"x": 1}]}}, {"json": {"prompt": "a"}}
DIGITS, TOKEN = {"json": {"dataset": "digits"}}, {"json": {"name": "new", "scopes": ["read"]}}
CLAIM = {"json": {"worker": ProtocolWorker(None, "new").info, "holding": [], "wait_seconds": 0}}
REPORT, PUSH = {"json": {"sequence": 2}}, "samples=1&version=1"
LEASE = "/v1/worker/leases/{lease_id}"

# They run in this order. Only the owner may write to the name `guarded`; anyone may to `open`.
ROUTES = [
    Row("GET /", PUBLIC, 200, 200),
    Row("GET /docs", PUBLIC, 200, 200),
    Row("GET /static/{name:path}", PUBLIC, 200, 200, "page"),
    Row("GET /openapi.json", PUBLIC, 200, 200),
    Row("GET /healthz", PUBLIC, 200, 200),
    Row("GET /readyz", PUBLIC, 200, 200),
    Row("GET /metrics", "read", 200, 200),
    Row("GET /v1/me", ANY, 200, 200),
    Row("GET /v1/usage", "read", 200, 200),
    Row("GET /v1/quotas", "read", 200, 200),
    Row("GET /v1/workers", "read", 200, 200),
    Row("GET /v1/notices", "read", 200, 200),
    Row("GET /v1/notices/secret", "submit", 200, 200),
    Row("POST /v1/notices/secret", "submit", 200, 200),
    Row("POST /v1/code", "code", 201, 201, None, "module=mine", {"content": "x = 1"}),
    Row("GET /v1/tokens", "admin", 200, 200),
    Row("POST /v1/tokens", "admin", 201, 201, body=TOKEN),
    Row("PATCH /v1/tokens/{name}", "admin", 200, 200, "owner", body={"json": {"share": 2}}),
    Row("DELETE /v1/tokens/{name}", "admin", 204, 204, "spare"),
    # A worker's.
    Row("POST /v1/worker/claim", "worker", 200, 200, body=CLAIM),
    Row(f"POST {LEASE}/reports", "worker", 204, NO_LEASE, "training", body=REPORT),
    Row(f"GET {LEASE}/files/{{sha256}}", "worker", 200, NO_LEASE, "training"),
    Row(f"PUT {LEASE}/checkpoints/{{step}}/{{part}}", "worker", 204, NO_LEASE, "training"),
    Row(f"GET {LEASE}/exchange/{{window}}", "worker", 200, NO_LEASE, "training"),
    Row(f"PUT {LEASE}/exchange/{{window}}", "worker", 204, NO_LEASE, "training", PUSH, MODEL),
    Row(f"PUT {LEASE}/export", "worker", 204, NO_LEASE, "export"),
    Row(f"PUT {LEASE}/evaluation/scores", "worker", 204, NO_LEASE, "evaluation", body=SCORES),
    Row(f"PUT {LEASE}/evaluation/{{part}}", "worker", 204, NO_LEASE, "evaluation"),
    Row(f"GET {LEASE}/questions", "worker", 204, NO_LEASE, "prediction"),
    Row(
        f"PUT {LEASE}/questions/{{question_id}}", "worker", 204, NO_LEASE, "prediction", "refused=0"
    ),
    # Jobs.
    Row("POST /v1/jobs", "submit", 201, 201, body=SPEC),
    Row("POST /v1/jobs/validate", "submit", 200, 200, body=SPEC),
    Row("GET /v1/jobs", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/spec", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/events", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/checkpoints", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/model", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/metrics", "read", 200, 200),
    Row("GET /v1/jobs/{job_id}/stream", "read", 200, 200),
    Row("GET /v1/jobs/{id}/logs", "read", 200, 200, "job_id"),
    Row("POST /v1/jobs/{job_id}/fork", "submit", 201, WITH_READ, body=STEP_0),
    Row("POST /v1/jobs/{job_id}/fork/validate", "submit", 200, WITH_READ, body=STEP_0),
    Row("POST /v1/jobs/{job_id}/pause", "submit", 200, 403, "queued"),
    Row("POST /v1/jobs/{job_id}/resume", "submit", 200, 403, "paused"),
    Row("POST /v1/jobs/{job_id}/cancel", "submit", 200, 403, "queued"),
    Row("DELETE /v1/jobs/{job_id}", "submit", 204, 403, "cancelled"),
    # Using a model.
    Row("POST /v1/jobs/{job_id}/predict", "submit", 202, WITH_READ, body=ROWS),
    Row("POST /v1/jobs/{job_id}/generate", "submit", 202, WITH_READ, body=PROMPT),
    Row("POST /v1/jobs/{job_id}/evaluations", "submit", 201, WITH_READ, body=DIGITS),
    Row("GET /v1/jobs/{job_id}/evaluations", "read", 200, 200),
    Row("GET /v1/evaluations/{evaluation_id}", "read", 200, 200),
    Row("GET /v1/evaluations/{evaluation_id}/predictions", "read", 200, 200),
    Row("GET /v1/evaluations/{evaluation_id}/mistakes", "read", 200, 200),
    Row("DELETE /v1/evaluations/{evaluation_id}", "submit", 204, 403),
    # Sweeps.
    Row("POST /v1/sweeps", "submit", 201, 201, body=SWEEP),
    Row("GET /v1/sweeps", "read", 200, 200),
    Row("GET /v1/sweeps/{sweep_id}", "read", 200, 200),
    Row("POST /v1/sweeps/{sweep_id}/pause", "submit", 200, 403),
    Row("POST /v1/sweeps/{sweep_id}/resume", "submit", 200, 403),
    Row("POST /v1/sweeps/{sweep_id}/cancel", "submit", 200, 403),
    Row("DELETE /v1/sweeps/{sweep_id}", "submit", 204, 403),
    # Datasets.
    Row("GET /v1/datasets", "read", 200, 200),
    Row("GET /v1/datasets/{name}", "read", 200, 200),
    Row("GET /v1/datasets/{name}/versions", "read", 200, 200),
    Row("GET /v1/datasets/{name}/draft", "read", 200, 200, "digits"),
    Row("GET /v1/datasets/{name}/access", "read", 200, 200),
    Row("PUT /v1/datasets/{name}", "submit", 201, 403, "guarded", "format=csv", TABLE),
    Row("PUT /v1/datasets/{name}", "submit", 201, 201, "open", "format=csv", TABLE),
    Row("DELETE /v1/datasets/{name}", "submit", 204, 403, "guarded"),
    Row("DELETE /v1/datasets/{name}", "submit", 204, 403, "open", "version=1"),
    Row("PUT /v1/datasets/{name}/access", "submit", 200, 403, "open", body=NOBODY),
    Row("DELETE /v1/datasets/{name}/access", "submit", 204, 403, "guarded"),
    # Weight sets.
    Row("GET /v1/weights", "read", 200, 200),
    Row("GET /v1/weights/{name}", "read participant", 200, 200),
    Row("GET /v1/weights/{name}/tensors", "read participant", 200, 200),
    Row("GET /v1/weights/{name}/access", "read participant", 200, 200),
    Row("POST /v1/weights/{name}/updates", "participant", 200, 403, "guarded", PUSH, MODEL),
    Row("POST /v1/weights/{name}/updates", "participant", 200, 200, "open", PUSH, MODEL),
    Row("PUT /v1/weights/{name}", "submit", 201, 403, "guarded", body=MODEL),
    Row("PUT /v1/weights/{name}", "submit", 201, 201, "open", body=MODEL),
    Row("PATCH /v1/weights/{name}", "submit", 200, 403, "guarded", body=MODEL),
    Row("PATCH /v1/weights/{name}", "submit", 200, 200, "open", body=MODEL),
    Row("PUT /v1/weights/{name}/policy", "submit", 200, 403, "guarded", body=POLICY),
    Row("PUT /v1/weights/{name}/policy", "submit", 200, 200, "open", body=POLICY),
    Row("DELETE /v1/weights/{name}/policy", "submit", 204, 403, "guarded"),
    Row("DELETE /v1/weights/{name}/policy", "submit", 204, 204, "open"),
    Row("DELETE /v1/weights/{name}", "submit", 204, 403, "guarded"),
    Row("DELETE /v1/weights/{name}", "submit", 204, 204, "open"),
    Row("PUT /v1/weights/{name}/access", "submit", 200, 403, "fleet", body=NOBODY),
    Row("DELETE /v1/weights/{name}/access", "submit", 204, 403, "guarded"),
]


@pytest.fixture(scope="module", autouse=True)
def converting_in_this_process():
    async def run(order):
        convert(order.upload, order.stored, order.options, order.max_bytes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "_run_converter", run)
        yield


@pytest.fixture(scope="module")
def stocked(tmp_path_factory, digits_model):  # noqa: F811
    """A data folder with one of everything, all the owner's; the things' ids; and two tokens."""
    folder = tmp_path_factory.mktemp("stocked")
    with serving(data_dir=folder, **SETTINGS) as client:
        tokens = {
            name: token_headers(client, name, "admin") for name in ("owner", "other", "spare")
        }
        client.headers.update(tokens["owner"])
        for name in ("guarded", "open", "fleet"):
            expect(client.put(f"/v1/datasets/{name}?format=csv", **TABLE), 201)
            expect(client.put(f"/v1/weights/{name}", **MODEL), 201)
            expect(client.put(f"/v1/weights/{name}/policy", **POLICY))
        for kind in ("datasets", "weights"):
            expect(client.put(f"/v1/{kind}/guarded/access", **NOBODY))

        worker = ProtocolWorker(client, devices=4, kinds=KINDS, features=SOFTWARE_FEATURES)
        things = {"job_id": submit(client), "name": "guarded", "page": "index.html"}
        job = f"/v1/jobs/{things['job_id']}"
        trained = worker.start()
        for step in (1, 2):
            trained.checkpoint(step, model=digits_model)
        trained.succeed()
        things["evaluation_id"] = expect(client.post(f"{job}/evaluations", **DIGITS), 201)["id"]
        evaluated = worker.start()
        parts = {"scores": SCORES, "csv": TABLE, "mistakes": {"json": {"items": [], "next": None}}}
        for part, body in parts.items():
            expect(evaluated.request("PUT", f"/evaluation/{part}", **body), 204)
        evaluated.succeed()

        leases = {}
        for kind, ask in {
            "training": lambda: submit(client, exchange={"weights": "fleet", "push": ["*"]}),
            "export": lambda: expect(client.get(f"{job}/model?format=onnx"), 202),
            "evaluation": lambda: expect(client.post(f"{job}/evaluations", **DIGITS), 201),
            "prediction": lambda: expect(client.post(f"{job}/predict?checkpoint=1", **ROWS), 202),
        }.items():
            ask()
            leases[kind] = worker.start()
            leases[kind].report()
        things["sha256"] = leases["training"].assignment.dataset.sha256
        things |= {"step": 1, "window": 0, "question_id": "withdrawn"}

        things |= {name: submit(client, device="gpu") for name in ("queued", "paused", "cancelled")}
        act(client, things["paused"], "pause")
        act(client, things["cancelled"], "cancel")
        things["sweep_id"] = expect(client.post("/v1/sweeps", **SWEEP), 201)["id"]
        eventually(lambda: expect(client.get(f"/v1/sweeps/{things['sweep_id']}"))["trials"])
    return folder, things, {kind: lease.assignment for kind, lease in leases.items()}, tokens


def statuses(client, stocked, headers, *, is_owner):
    _, things, leases, _ = stocked
    client.headers.pop("Authorization", None)
    for row in ROUTES:
        method, path = row.route.split()
        lease = leases.get(row.on)
        if lease:
            part = "csv" if row.on == "evaluation" else "model"
            url = path.format(lease_id=lease.id, part=part, **things)
        elif row.on:
            url = re.sub(r"{.*?}", things.get(row.on, row.on), path)
        else:
            url = path.format(**things)
        own = {LEASE_TOKEN_HEADER: lease.token if is_owner else "another"} if lease else {}
        response = client.request(method, f"{url}?{row.query}", headers=headers | own, **row.body)
        yield row, response


def expected(row, scopes, *, is_owner):
    if row.scopes != PUBLIC and not scopes & {"admin", *row.scopes.split()}:
        return 403
    if row.other == NO_LEASE and not is_owner:
        return 409
    if is_owner or "admin" in scopes:
        return row.owner
    if row.other == WITH_READ:
        return row.owner if "read" in scopes else 403
    return row.other


def test_every_route_has_a_row(sqlite_client):
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(sqlite_client.app.routes)
        # A mounted application or a WebSocket has no methods, and must not slip through.
        for method in set(route.methods or ["ANY"]) - {"HEAD"}
    }
    assert routes == {row.route for row in ROUTES}


@pytest.mark.parametrize("who", ["owner", "other"])
@pytest.mark.parametrize("scopes", [*SCOPES, "read submit"])
@pytest.mark.slow
def test_each_route_answers_as_the_table_says(stocked, tmp_path, scopes, who):
    folder, _, _, tokens = stocked
    scopes, is_owner = set(scopes.split()), who == "owner"
    with serving(data_dir=shutil.copytree(folder, tmp_path / "copy"), **SETTINGS) as client:
        with client.app.state.service.database.write() as session:
            session.execute(update(Token).filter_by(name=who).values(scopes=tuple(scopes)))
        wrong = [
            f"{row.route} on {row.on}: {response.status_code}, not {status}: {response.text[:200]}"
            for row, response in statuses(client, stocked, tokens[who], is_owner=is_owner)
            if response.status_code != (status := expected(row, scopes, is_owner=is_owner))
        ]
    assert not wrong, "\n".join(wrong)


def test_without_a_known_token_only_the_public_routes_answer(stocked, tmp_path):
    with serving(data_dir=shutil.copytree(stocked[0], tmp_path / "copy"), **SETTINGS) as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            for row, response in statuses(client, stocked, headers, is_owner=True):
                answer = response.status_code, response.headers.get("www-authenticate")
                assert answer == ((200, None) if row.scopes == PUBLIC else (401, "Bearer")), (
                    row.route
                )
