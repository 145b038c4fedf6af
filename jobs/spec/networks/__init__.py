"""The networks that a job can train."""

from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.base import PythonTarget
from jobs.spec.networks.lenet import LeNet
from jobs.spec.networks.sequential import Sequential


class PythonNetwork(PythonTarget):
    """The user's own `nn.Cell`."""

    type: Literal["python"]


Network = Annotated[Sequential | LeNet | PythonNetwork, Field(discriminator="type")]
