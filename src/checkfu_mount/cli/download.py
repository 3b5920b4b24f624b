"""`download`."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import click

from ..core.names import printable
from ..wire.errors import CheckfuError, Code
from . import remote

if TYPE_CHECKING:
    from ..client.control_plane import ControlPlane


@click.command("download")
@click.argument("file_id")
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="Where to save it.")
def download_command(file_id: str, output: str | None) -> None:
    """Fetch a captured output, or with a binding's id, the patch that it exported.

    It goes to standard output if that is not a terminal, else to a new file of its own name.

    \b
    Examples:
      checkfu-mount download file_… -o report.pdf
      checkfu-mount download bind_… > work.patch
    """

    async def save(plane: "ControlPlane") -> None:
        if output or not sys.stdout.isatty():
            return await fetch(plane, file_id, output or "-")
        name = f"{file_id}.patch" if file_id.startswith("bind_") else (await plane.file(file_id)).name
        path = Path.cwd() / Path(name).name
        if path.exists() or path.is_symlink():
            raise CheckfuError(Code.CONFLICT, f"{path} exists already: choose a place with --output")
        await fetch(plane, file_id, str(path))
        click.echo(printable(f"Saved {path}"))

    remote.call(save)


async def fetch(plane: "ControlPlane", file_id: str, destination: str) -> None:
    """The destination is not touched until all of it has arrived and matches its digest."""
    with tempfile.TemporaryFile() as spool:
        if file_id.startswith("bind_"):
            await plane.download_patch(file_id, cast(BinaryIO, spool))
        else:
            await plane.download(file_id, cast(BinaryIO, spool))
            spool.seek(0)
            if (
                f"sha256:{hashlib.file_digest(spool, 'sha256').hexdigest()}"
                != (await plane.file(file_id)).digest
            ):
                raise CheckfuError(Code.MALFORMED, f"the content of {file_id} does not match its digest")
        spool.seek(0)
        with click.open_file(destination, "wb") as file:
            shutil.copyfileobj(spool, file)
