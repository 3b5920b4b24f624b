"""`mount.json`, and how every record of a state folder is stored: as JSON that names its format.

A field that is added with a default needs no new format, since older records then read as if they had it.
"""

import json
import secrets
import time
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, ValidationError

from ..host import durable
from ..wire.base import Model
from ..wire.errors import CheckfuError, Code


class Stored(Model):
    """A record in a file. The `json` module reads and writes it, because a path need not be UTF-8."""

    FORMAT: ClassVar[int]
    """The format that this release writes. It reads every older one."""

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if there is no such file."""
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > cls.FORMAT:
                raise CheckfuError(Code.CONFLICT, f"{path.parent} was written by a newer checkfu-mount")
            return cls.model_validate(fields)
        except FileNotFoundError:
            return None
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise CheckfuError(Code.MALFORMED, f"{path} is damaged: {field}: {first['msg']}") from error
        except (ValueError, TypeError, KeyError) as error:
            raise CheckfuError(Code.MALFORMED, f"{path} is damaged: {error}") from error

    def save(self, path: Path) -> None:
        durable.write(path, json.dumps({"format": self.FORMAT} | self.model_dump()).encode())


class Record(Stored):
    """Which Session a state folder belongs to, and where it was last mounted."""

    FORMAT = 2

    mount_id: str = Field(default_factory=lambda: "mount_" + secrets.token_hex(16))
    mountpoint: str = ""
    name: str | None = None
    """What its user calls the work."""
    session_id: str | None = None
    forked_from: list[str] = Field(default_factory=list)
    """The Sessions of its parent, and of that one's ancestors. They may be on other control planes."""
    frozen_at: int = Field(default_factory=lambda: int(time.time()) - 2)
    """The time of every file of the tree: just old enough that Git and make never doubt it."""
    in_store: bool = False
    """Whether its Session is in the user's store, and not in a control plane inside this folder."""
    zero_retention: bool = False
    expires_at: float | None = None
    """When retention runs out for the first of its bindings."""
    branch: str | None = None
    pull_request: str | None = None
    """The address of the one that its settlement opened."""
    kept_because: str | None = None
    """Why the last daemon did not delete the work."""
    finished: bool = False
    """Nothing is left but the audit trail."""
