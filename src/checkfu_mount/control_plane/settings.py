"""What an operator chooses for one server. Fixed for the life of the process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.bounds import PULL_REQUEST, Bounds
from ..core.limits import TREE_BYTES
from ..wire.relatives import Repetition
from ..wire.resources import Withdrawal


@dataclass(frozen=True)
class Cluster:
    """What several nodes share."""

    database: str
    store: str
    vault_key: Path
    node_lease: float


@dataclass(frozen=True)
class Embedding:
    """What the server of `run` and `mount --source` needs of the command line."""

    spread: Callable[[Repetition, Withdrawal], Withdrawal]
    """Repeats a withdrawal wherever else the user has forks that it concerns. It blocks."""


@dataclass(frozen=True)
class Settings:
    data: Path
    local_repos: tuple[Path, ...] = ()
    """With symlinks resolved."""
    retention: float | None = None
    """The default lifetime of content, and the longest, in seconds."""
    rate_limit: int | None = None
    """Requests a minute for each API key."""
    lease: float = 15
    barrier_timeout: float = 5
    pull_request_bounds: Bounds = PULL_REQUEST
    allow_private: tuple[str, ...] = ()
    """Networks and host names that every Workspace may reach, though they are not public."""
    share_local_repos: bool = False
    store_limit: int | None = None
    """Bytes of content above which versions that no Session needs are erased."""
    fetch_limit: int = TREE_BYTES
    """Bytes that one fetch from a Git host may bring."""
    cluster: Cluster | None = None
    embedding: Embedding | None = None

    @property
    def is_users_store(self) -> bool:
        """Any other embedded server is deleted with its work, and so needs no limit."""
        return self.embedding is not None and self.store_limit is not None
