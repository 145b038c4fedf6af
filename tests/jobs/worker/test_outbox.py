import asyncio
import math

import pytest

from jobs.channel import MODEL_FILE, STATE_FILE, CheckpointSaved
from jobs.protocol import Checkpoint, Report, Steps
from jobs.worker import checkpoints, outcomes
from jobs.worker.checkpoints import CheckpointUploads
from jobs.worker.outbox import LOG_BURST_LINES, MAX_REPORT_LINES, MAX_REPORT_STEPS, Outbox

STOPPED = outcomes.stopped(drained=True)


@pytest.fixture
def outbox(tmp_path):
    return Outbox(tmp_path)


def steps(first, last, **values):
    numbers = list(range(first, last + 1))
    return Steps(step=numbers, time=numbers, values={"loss": numbers} | values)


def drain(outbox):
    reports = []

    async def send(body):
        reports.append(Report.model_validate_json(body))

    outbox.close(STOPPED)
    asyncio.run(outbox.deliver(send))
    return reports


def test_what_waits_is_merged_with_gaps_for_missing_values(outbox):
    outbox.add(steps(1, 2))
    outbox.add(steps(3, 3, val_loss=[math.inf]))
    outbox.add(steps(4, 4))
    (report,) = drain(outbox)
    assert report.steps.values == {"loss": [1, 2, 3, 4], "val_loss": [None, None, math.inf, None]}
    assert report.outcome == STOPPED


def test_a_long_outage_goes_to_disk_and_arrives_once_in_order(outbox, tmp_path):
    for first in range(1, 30_001, 100):
        outbox.add(steps(first, first + 99))
    assert len(list(tmp_path.iterdir())) == 30_000 // MAX_REPORT_STEPS
    reports = drain(outbox)
    assert [report.sequence for report in reports] == list(range(1, len(reports) + 1))
    assert [step for each in reports[:-1] for step in each.steps.step] == list(range(1, 30_001))
    assert [report.outcome for report in reports] == [None] * (len(reports) - 1) + [STOPPED]
    assert not list(tmp_path.iterdir())


def test_a_full_disk_loses_no_step(outbox, tmp_path):
    (tmp_path / "report-1.json").symlink_to("/dev/full")
    outbox.add(steps(1, MAX_REPORT_STEPS))
    assert outcomes.of_error(outbox.spool_error).reason.code == "disk_full"
    assert len(drain(outbox)[0].steps.step) == MAX_REPORT_STEPS


def test_a_flood_of_output_is_cut_and_counted(outbox):
    for number in range(3 * LOG_BURST_LINES):
        outbox.add_output(1, f"line {number}")
    reports = drain(outbox)
    lines = [line for report in reports for line in report.logs]
    kept = sum(line.rank == 1 for line in lines)
    dropped = sum(int(line.text.split()[0]) for line in lines if line.rank is None)
    assert LOG_BURST_LINES <= kept < 2 * LOG_BURST_LINES
    assert kept + dropped == 3 * LOG_BURST_LINES
    assert max(len(report.logs) for report in reports) == MAX_REPORT_LINES


def test_checkpoints_in_an_outage_are_thinned_to_the_best_and_the_newest(
    outbox, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints, "MAX_WAITING_BYTES", 3 * 200)
    uploads, uploaded = CheckpointUploads(outbox), []
    for step in range(1, 10):
        folder = tmp_path / f"checkpoint-{step}"
        folder.mkdir()
        for name in (MODEL_FILE, STATE_FILE):
            (folder / name).write_bytes(bytes(100))
        checkpoint = Checkpoint(step=step, best=step <= 2)
        uploads.add(CheckpointSaved(checkpoint=checkpoint, folder=folder))
    assert len(list(tmp_path.glob("checkpoint-*"))) == 3

    async def upload(route, path):
        uploaded.append(route)

    uploads.close()
    asyncio.run(uploads.deliver(upload))
    assert uploaded == [f"checkpoints/{n}/{part}" for n in (2, 8, 9) for part in ("model", "state")]
    assert [report.checkpoint.step for report in drain(outbox) if report.checkpoint] == [2, 8, 9]
    assert not list(tmp_path.iterdir())
