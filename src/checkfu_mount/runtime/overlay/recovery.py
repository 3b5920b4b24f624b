"""Takes up an overlay whose daemon did not close it.

After the daemon's death the journal and the content files are whole, and every record is replayed.
After a power cut the journal may speak of content that never reached the disk. It is then given up,
which leaves the overlay as of its last commit.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .history import Released
from .node import COLUMNS, Node, Row, row

if TYPE_CHECKING:
    from .storage import Storage

_LINKS = COLUMNS.index("links")
_ALL_CONTENT = "SELECT content FROM all_nodes UNION ALL SELECT content FROM main.retained"


def recover(storage: "Storage") -> None:
    """Bring the tables up to date, and delete the content files that nothing refers to."""
    # The last commit may not have been synced, and what follows deletes on the strength of it.
    storage.database.sync()
    records = storage.journal.read()
    sizes = _sizes(storage)
    changed = {number: row for nodes, *_ in records for number, row in nodes}
    if not _is_content_whole(storage, changed, sizes):
        storage.journal.forget_uncommitted()
        records, changed = [], {}
    for nodes, entries, next_number in records:
        storage.next = next_number
        for change in nodes:
            storage.tables.put_node(*change)
        for folder, name, entry in entries:
            storage.tables.put_entry(folder, name, entry)
    storage.last_recovered = records[-1] if records else None
    storage.journal.start()
    for number, new in changed.items():
        # The next commit finds out which of the two is still needed.
        for node in (Node(*found) for found in (storage.database.node(number), new) if found):
            if node.content:
                storage.released.append(Released(node.content, number, node.allocated))
    used = {content for (content,) in storage.database.query(_ALL_CONTENT)}
    for node in list(_private_files(storage, changed)):
        used.add(node.content)
        storage.files.unsynced.add(node.content)
        if sizes.get(node.content) != node.size:
            _take_size_from_content(storage, node, node.content in sizes)
    for stray in set(os.listdir(storage.files.folder)) - set(map(str, used)):
        (storage.files.folder / stray).unlink()
    storage.replaced = True
    storage.commit_soon(at_once=True)


def unlinked(storage: "Storage") -> list[int]:
    """The nodes that have no name, and were kept because a process had them open."""
    stored = storage.database.query("SELECT number FROM all_nodes WHERE links = 0").fetchall()
    numbers = {number for number, *_ in (*stored, *storage.tables.uncommitted()[0])}
    return [number for number in numbers if (found := storage.tables.node(number)) and not found[_LINKS]]


def _sizes(storage: "Storage") -> dict[int, int]:
    """Of the content files that can be written in place. The others were synced before they were shared."""
    with os.scandir(storage.files.folder) as files:
        numbered = ((int(file.name), file) for file in files if file.name.isdigit())
        return {number: file.stat().st_size for number, file in numbered if number >= storage.shared_below}


def _private_files(storage: "Storage", changed: dict[int, Row | None]) -> Iterator[Node]:
    """The nodes whose content can be written in place, once these changes are made."""
    first = max(storage.shared_below, 1)
    stored = storage.database.query("SELECT * FROM main.nodes WHERE content >= ?", (first,))
    yield from (Node(*found) for found in stored if found[0] not in changed)
    yield from (node for found in changed.values() if found and (node := Node(*found)).content >= first)


def _is_content_whole(storage: "Storage", changed: dict[int, Row | None], sizes: dict[int, int]) -> bool:
    """A file is always extended before the journal says so, and shortened after: never is it shorter."""
    for node in _private_files(storage, changed):
        if sizes.get(node.content, 0) < node.size:
            return False
        # A size can reach the disk ahead of the bytes, whose place is then a hole.
        is_dense = 0 < node.size <= node.allocated
        if is_dense and node.number in changed and not storage.journal.shares_page_cache:
            with storage.files.path(node.content).open("rb", buffering=0) as file:
                if file.seek(0, os.SEEK_HOLE) < node.size:
                    return False
    return True


def _take_size_from_content(storage: "Storage", node: Node, exists: bool) -> None:
    if exists:
        found = storage.files.path(node.content).stat()
        node.size, node.allocated, node.mtime = found.st_size, found.st_blocks * 512, found.st_mtime_ns
    else:
        node.content = node.size = node.allocated = 0
    storage.tables.put_node(node.number, row(node))
    storage.record([(node.number, row(node))], [])
