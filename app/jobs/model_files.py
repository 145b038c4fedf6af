"""What the header of a checkpoint's model says, read without fetching the tensors."""

import json
from typing import Any

from app.problems import Problem
from app.store import Store
from jobs.protocol import RemoteFile
from jobs.spec.feed import Shape

METADATA = "__metadata__"


def stored_shapes(store: Store, model: RemoteFile) -> dict[str, Shape]:
    header = _header(store, model)
    return {name: tuple(entry["shape"]) for name, entry in header.items() if name != METADATA}


def model_card(store: Store, model: RemoteFile) -> str:
    """The JSON in which the trainer describes the model's inputs and outputs."""
    card: str | None = _header(store, model).get(METADATA, {}).get("stepcell")
    if card is None:
        raise Problem(404, "This checkpoint's model has no card.")
    return card


def _header(store: Store, model: RemoteFile) -> Any:
    with store.open(model) as file:
        return json.loads(file.read(min(model.size, int.from_bytes(file.read(8), "little"))))
