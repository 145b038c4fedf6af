"""Where tensors' bytes are kept, by their SHA-256.

Small ones go in the database, so that a push of a small model is one commit. Large ones go in the
file store before the transaction begins, so that they hold up no other writer.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.orm import Session

from app.store import CHUNK_BYTES, Store, keep, release
from app.weights.tables import StoredTensor, TensorEntry
from app.weights.tensors import Tensor, file_header
from jobs.protocol import RemoteFile

# How much of one upload may go in the database, smallest tensors first.
INLINE_BYTES = 4 * 2**20

_OF_SET = StoredTensor.name == bindparam("set")
_AMONG = StoredTensor.sha256.in_(bindparam("digests", expanding=True))
_HELD = select(StoredTensor.sha256, StoredTensor.data.is_(None).label("is_file")).where(_OF_SET)
_KNOWN = select(StoredTensor.sha256).where(_OF_SET, _AMONG)
_INLINE = select(StoredTensor.sha256, StoredTensor.data).where(_OF_SET, _AMONG)
_DELETE = delete(StoredTensor).where(_OF_SET, StoredTensor.sha256 == bindparam("digest"))


@dataclass(frozen=True, kw_only=True)
class Staged:
    """Tensors that are ready for a transaction to `save`."""

    entries: dict[str, TensorEntry]
    contents: dict[str, bytes | RemoteFile]


@contextmanager
def staging(store: Store, tensors: Mapping[str, Tensor]) -> Iterator[Staged]:
    entries = {
        name: TensorEntry(**vars(tensor.info), sha256=sha256(tensor.data).hexdigest())
        for name, tensor in tensors.items()
    }
    distinct = {entry.sha256: tensors[name].data for name, entry in entries.items()}
    contents: dict[str, bytes | RemoteFile] = {}
    room = INLINE_BYTES
    with ExitStack() as stack:
        for digest, data in sorted(distinct.items(), key=lambda item: len(item[1])):
            room -= len(data)
            if room >= 0:
                contents[digest] = bytes(data)
            else:
                path = stack.enter_context(store.scratch_folder()) / digest
                path.write_bytes(data)
                contents[digest] = stack.enter_context(store.adding(path))
        yield Staged(entries=entries, contents=contents)


def save(session: Session, name: str, staged: Staged) -> None:
    """Keep those of the tensors that the set, which must be locked, does not have yet."""
    connection = session.connection()
    known = set(connection.scalars(_KNOWN, {"set": name, "digests": list(staged.contents)}))
    rows = []
    for digest, content in staged.contents.items():
        if digest not in known:
            if isinstance(content, RemoteFile):
                keep(session, _owner(name, digest), content)
            data = content if isinstance(content, bytes) else None
            rows.append({"name": name, "sha256": digest, "data": data})
    if rows:
        connection.execute(insert(StoredTensor), rows)


def discard_all_but(session: Session, name: str, needed: set[str]) -> None:
    connection = session.connection()
    unused = [row for row in connection.execute(_HELD, {"set": name}) if row.sha256 not in needed]
    for row in unused:
        if row.is_file:
            release(session, _owner(name, row.sha256))
    if unused:
        connection.execute(_DELETE, [{"set": name, "digest": row.sha256} for row in unused])


@dataclass(frozen=True, kw_only=True)
class Download:
    """Some tensors of one snapshot, readable after its transaction has ended."""

    entries: dict[str, TensorEntry]
    inline: dict[str, bytes]

    @property
    def needs_store(self) -> bool:
        return any(entry.sha256 not in self.inline for entry in self.entries.values())

    @property
    def size(self) -> int:
        return len(file_header(self.entries)) + sum(entry.size for entry in self.entries.values())

    def file_chunks(self, store: Store) -> Iterator[bytes]:
        """All of them as one safetensors file."""
        yield file_header(self.entries)
        for name in self.entries:
            yield from self.tensor_chunks(store, name)

    def tensor_chunks(self, store: Store, name: str) -> Iterator[bytes]:
        entry = self.entries[name]
        if entry.sha256 in self.inline:
            yield self.inline[entry.sha256]
            return
        with store.open(RemoteFile(sha256=entry.sha256, size=entry.size)) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


def download(
    session: Session, name: str, entries: Mapping[str, TensorEntry], chosen: Iterable[str]
) -> Download:
    # Widest elements first, as safetensors writes them, so that each tensor lies aligned.
    wanted = {
        key: entries[key] for key in sorted(chosen, key=lambda key: -_alignment(entries[key]))
    }
    digests = [entry.sha256 for entry in wanted.values()]
    rows = session.connection().execute(_INLINE, {"set": name, "digests": digests})
    return Download(entries=wanted, inline={key: data for key, data in rows if data is not None})


def _alignment(entry: TensorEntry) -> int:
    return entry.size // (math.prod(entry.shape) or 1)


def _owner(name: str, digest: str) -> str:
    return f"weights {name} {digest}"
