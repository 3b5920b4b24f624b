"""The child process: one job as JSON on standard input, the packs that it made on standard output."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from ...core.errors import Malformed
from ...wire.durable import sync
from . import REFUSED, commits, sources
from .pack import Packed

_JOBS: dict[str, Callable[..., list[Packed]]] = {
    "commit": commits.pack_commit,
    "upload": sources.pack_upload,
    "view": sources.pack_view,
    "files": sources.pack_files,
}


def main() -> None:
    job = json.load(sys.stdin.buffer)
    folder = Path(job.pop("folder"))
    try:
        packs = _JOBS[sys.argv[1]](folder, **job)
    except Malformed as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(REFUSED)
    for path in (*folder.rglob("*"), folder):
        # Git syncs its own packs, and may be renaming one just now.
        if path.parent.name != "pack":
            sync(path)
    json.dump(packs, sys.stdout)


main()
