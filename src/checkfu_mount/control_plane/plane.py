"""The state of one running server."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from .access.vault import Vault
from .authority.cache import Authority
from .authority.mounts import Mounts
from .authority.under_way import UnderWay
from .database.engine import Database
from .database.transaction import Transaction
from .node import Node
from .settings import Settings
from .storage import Storage
from .store.store import ContentStore, Lock


class Plane:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        node: Node,
        vault: Vault,
        storage: Storage,
        content: ContentStore,
        imports: Lock,
    ) -> None:
        self.settings, self.db, self.node, self.vault = settings, db, node, vault
        self.storage, self.content = storage, content
        self.chores: list[Callable[[], Coroutine[Any, Any, None]]] = []
        """Background work beyond what every server does."""
        self.imports = imports
        """By shelf, so that requests for one commit that come together import it once."""
        self.spared: dict[str, float] = {}
        """Versions that `store_limit` leaves alone, and until when."""
        self.stalled_histories: dict[str, str] = {}
        """By binding: why its history's Git host could not be read when that was last tried."""
        self.authority = Authority(db, node)
        self.mounts = Mounts(db, node, self.authority)
        self.under_way = UnderWay(node)
        self.new_deadline = asyncio.Event()

    def deadline(self, tx: Transaction, retention_seconds: float | None) -> float | None:
        """When something made now expires. A caller can shorten the server's retention, never extend it."""
        seconds = min(filter(None, (retention_seconds, self.settings.retention)), default=None)
        if seconds is None:
            return None
        tx.after_commit.append(self.new_deadline.set)
        return time.time() + seconds
