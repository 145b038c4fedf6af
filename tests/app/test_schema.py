"""Seeded schemathesis over every documented route, on a service that holds one of everything."""

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.api import ADMIN_TOKEN, small_model, submit
from tests.support.protocol_worker import ProtocolWorker
from tests.support.racing import service_processes

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXAMPLES = 12


def ended_job(client):
    job_id = submit(client, name="<b>", labels={"a": "b"})
    lease = ProtocolWorker(client).start()
    lease.steps(1, 3, val_loss=0.5, grad_norm=float("nan"))
    lease.report(logs=[{"time": 1.7e9, "rank": 0, "text": "hello"}])
    lease.checkpoint(3, score=0.5, model=small_model())
    lease.succeed()
    return job_id


def check_operation(client, operation, existing):
    @settings(
        max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(st.one_of(operation.as_strategy(mode) for mode in GenerationMode), st.integers(0, 3))
    def check(case, luck):
        # Most requests should get past the 404, and none should wait.
        if luck and case.path_parameters:
            case.path_parameters.update({key: existing[key] for key in case.path_parameters})
        if case.query:
            case.query.pop("wait", None)
        case.call_and_validate(checks=CHECKS, headers=dict(client.headers))

    check()


def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(database_url, tmp_path):
    env = {"STEPCELL_ADMIN_TOKEN": ADMIN_TOKEN, "STEPCELL_ALLOW_CODE": "true"}
    with service_processes(tmp_path, database_url, 1, env) as (client,):
        client.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        assert client.put("/v1/weights/digits", content=small_model()).is_success
        existing = {"job_id": ended_job(client), "name": "digits"}
        schema = schemathesis.openapi.from_url(str(client.base_url.join("/openapi.json")))
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 30
        for operation in sorted(
            operations, key=lambda operation: operation.method.upper() == "DELETE"
        ):
            check_operation(client, operation, existing)
