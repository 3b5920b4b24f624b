"""Decides what the command may see and change. Nothing here changes the host."""

import os
import pwd
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..core.names import MOUNT_ROOT
from ..runtime import mounts
from ..wire.errors import CheckfuError, Code
from . import credentials, repositories
from .hangs import Hangs
from .plan import Plan, nearest, within

# Package managers write where these say, which need not be in the home folder.
_WRITTEN_VARIABLES = (
    *("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "GOPATH", "GOCACHE", "GOMODCACHE", "PNPM_HOME"),
    *("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "NPM_CONFIG_CACHE"),
)
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


class Walls:
    """The rules for one command.

    `sources` gives each local source's name in the mount, by its path. `private` are this program's own
    folders, which hold tokens and other work.
    """

    def __init__(self, sources: Mapping[str, str], private: Iterable[Path], shares: Sequence[str]) -> None:
        self.home = os.path.realpath(os.path.expanduser("~"))
        # Kept work outlives a source that has been moved.
        self._sources = {path: name for path, name in sources.items() if os.path.exists(path)}
        self._copies = [str(path) for source in sources for path in repositories.other_copies(Path(source))]
        self._private = [os.path.realpath(path) for path in private]
        self.hangs = Hangs(mounts.rows())
        self.shares = [self._checked(path) for path in shares]

    def environment(self) -> dict[str, str]:
        def is_shared(path: str) -> bool:
            return not self.hangs.on_way_to(path) and os.path.realpath(path) in self.shares

        return credentials.environment(os.environ, is_shared)

    def plan(self, mountpoint: Path, layer: Path) -> Plan:
        rows = mounts.rows()
        plan = Plan(str(mountpoint), MOUNT_ROOT, str(layer))
        plan.mounts = list(dict.fromkeys(row.path for row in rows))

        def answers(path: str) -> bool:
            if (hung := self.hangs.on_way_to(path)) and hung not in plan.hung:
                plan.hung.append(hung)
            return not hung

        plan.shown = {path: path for path in self.shares}
        plan.shown |= {path: f"{mountpoint}/{name}" for path, name in self._sources.items()}
        # It holds the sockets of the session bus, keyrings, agents and rootless container engines.
        runtime = _folders([os.environ.get("XDG_RUNTIME_DIR")], answers)
        secrets = self._secrets(answers)
        wanted = _folders([self.home, "/tmp", "/var/tmp", *map(os.environ.get, _WRITTEN_VARIABLES)], answers)
        # A mount that hangs may recover while the command runs, so one that may hold a secret is hidden.
        hidden = self._hidden(dict.fromkeys([*runtime, *plan.hung]) | secrets, rows)
        ruled = [*plan.shown, *hidden, *_KERNEL_FOLDERS]
        plan.prepared = [folder for folder in wanted if not nearest(folder, ruled)]
        plan.layered = _outermost(plan.prepared)
        fuse = {row.path for row in rows if row.kind.partition(".")[0] == "fuse"}
        self.hangs.ask(path for path in plan.mounts if path not in fuse and nearest(path, plan.layered))
        plan.served = [*fuse, *self.hangs.found]
        for path, content in hidden.items():
            above = nearest(os.path.dirname(path), [*hidden, *self.shares, *plan.layered])
            holds_shown = any(within(shown, path) for shown in plan.shown)
            if path in runtime:
                plan.emptied.append(path)
            elif path in secrets and above in plan.layered and not holds_shown:
                plan.masked[path] = content
            elif above not in hidden:
                plan.covered[path] = content
        # A store that the user makes while the command runs, by logging in, must not appear in it.
        rules = [*hidden, *plan.shown, *plan.layered]
        for path in filter(answers, credentials.stores(self.home, os.environ)):
            folder = os.path.dirname(path)
            is_missing = not os.path.lexists(path) and os.path.isdir(folder)
            if is_missing and nearest(folder, rules) in plan.layered and folder == os.path.realpath(folder):
                plan.masked[path] = None
        return plan

    def _secrets(self, answers: Callable[[str], bool]) -> dict[str, bytes | None]:
        found: dict[str, bytes | None] = {}
        for home in {self.home, *map(os.path.realpath, filter(answers, _account_homes()))}:
            for path in filter(answers, credentials.settings(home, os.environ)):
                if (text := credentials.without_secrets(path)) is not None:
                    found[os.path.realpath(path)] = text
            present = filter(os.path.exists, filter(answers, credentials.stores(home, os.environ)))
            found |= dict.fromkeys(map(os.path.realpath, present))
        # A variable may be set to `/dev/null` to switch its store off.
        return {path: content for path, content in found.items() if not within(path, "/dev")}

    def _hidden(self, secrets: dict[str, bytes | None], rows: list[mounts.Row]) -> dict[str, bytes | None]:
        hidden = dict.fromkeys([*self._private, *self._copies]) | secrets
        # A variable or a work tree may name home or `/tmp` itself, which the command cannot do without.
        hidden = {
            path: content
            for path, content in hidden.items()
            if not (within(self.home, path) or path == "/tmp" or path in self.shares)
        }
        for path in (*hidden, *self._sources):
            hidden = dict.fromkeys(_aliases(path, rows), hidden.get(path)) | hidden
        # Another mount may show the same source with nothing hidden.
        hidden |= dict.fromkeys(row.path for row in rows if row.kind == mounts.FUSE_TYPE)
        return {
            path: content
            for path, content in hidden.items()
            if path not in self.shares and not nearest(path, self._sources)
        }

    def _checked(self, share: str) -> str:
        if hung := self.hangs.on_way_to(os.path.expanduser(share)):
            raise CheckfuError(Code.MACHINE, f"--share {share}: the mount at {hung} does not answer")
        path = os.path.realpath(os.path.expanduser(share))
        if not (share and os.path.exists(path)):
            raise CheckfuError(Code.USAGE, f"--share {share}: it does not exist; create it first")
        if nearest(path, [*self._sources, *(copy for copy in self._copies if not within(self.home, copy))]):
            raise CheckfuError(Code.USAGE, f"--share {share}: it is part of a source, which never changes")
        if path in ("/", "/dev") or nearest(path, [*self._private, MOUNT_ROOT, "/proc"]):
            raise CheckfuError(Code.USAGE, f"--share {share}: the sandbox needs that path for itself")
        return path


def _aliases(path: str, rows: list[mounts.Row]) -> Iterator[str]:
    """Where bind mounts show `path`, or a part of it, a second time."""
    point = nearest(path, [row.path for row in rows])
    for own in [row for row in rows if row.path == point][-1:]:
        inner = os.path.normpath(f"{own.root.rstrip('/')}/{os.path.relpath(path, own.path)}")
        for row in rows:
            if row.device != own.device or row is own:
                continue
            if within(inner, row.root):
                yield os.path.normpath(f"{row.path.rstrip('/')}/{os.path.relpath(inner, row.root)}")
            elif within(row.root, inner):
                yield row.path


def _account_homes() -> Iterator[str]:
    """SSH goes by the account's home whatever HOME says, and under sudo the caller's matters too."""
    for user in {os.geteuid(), *map(int, filter(str.isdecimal, [os.environ.get("SUDO_UID", "")]))}:
        with suppress(KeyError):
            yield pwd.getpwuid(user).pw_dir


def _folders(paths: Iterable[str | None], answers: Callable[[str], bool]) -> list[str]:
    named = (path for path in paths if path and os.path.isabs(path) and answers(path))
    found = map(os.path.realpath, filter(os.path.isdir, named))
    return [path for path in found if path != "/"]


def _outermost(folders: Iterable[str]) -> list[str]:
    unique = sorted(set(folders))
    return [path for path in unique if not nearest(os.path.dirname(path), unique)]
