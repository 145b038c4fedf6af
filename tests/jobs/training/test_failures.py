import pytest

from jobs.protocol import RETRIED_FAULTS
from jobs.training.failures import explain


@pytest.mark.parametrize(
    ("text", "retried"),
    [
        ("- Kernel error:\n---\nLaunch kernel failed: Default/reducer-Reducer/AllReduce-op0", True),
        ("Launch kernel failed: Default/broadcast-Broadcast/Broadcast-op2", True),
        ("ncclAllGather failed.", True),
        ("HcclAllReduce failed, ret:9", True),
        ("Launch kernel failed: Default/broadcast-Broadcast/BroadcastTo-op2", False),
        ("Launch kernel failed: Default/Gather-op1\nIn file a.py: ops.AllReduce()(x)", False),
        ("Unsupported op [AllReduce] on CPU", False),
    ],
)
def test_a_collective_that_loses_its_peer_is_retried_and_other_errors_are_not(text, retried):
    assert (explain(RuntimeError(text)).code in RETRIED_FAULTS) == retried
