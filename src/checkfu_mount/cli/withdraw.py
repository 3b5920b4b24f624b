"""`revoke` and `erase`."""

from typing import TYPE_CHECKING

import click

from ..core.names import printable
from . import options, output, remote

if TYPE_CHECKING:
    from ..wire.resources import Withdrawal


@click.command("revoke")
@click.argument("resource_id", metavar="ID")
@options.json_option
def revoke_command(resource_id: str, as_json: bool) -> None:
    """Withdraw access: of a key, Connection, Principal, grant or Session. It deletes nothing.

    It returns once every connected mount has closed what the ID opened.

    \b
    Example:
      checkfu-mount revoke sess_…
    """
    _report("Revoked", remote.call(lambda plane: plane.revoke(resource_id.strip())), as_json)


@click.command("erase")
@click.argument("resource_id", metavar="ID")
@options.json_option
def erase_command(resource_id: str, as_json: bool) -> None:
    """Delete for good a tree, a File, or all that a Session produced.

    \b
    Example:
      checkfu-mount erase ftree_…
    """
    _report("Erased", remote.call(lambda plane: plane.erase(resource_id.strip())), as_json)


def _report(done: str, withdrawal: "Withdrawal", as_json: bool) -> None:
    if as_json:
        return output.print_json(withdrawal)
    click.echo(
        printable(f"{done} {withdrawal.id}; {output.plural(len(withdrawal.confirmed), 'mount')} confirmed.")
    )
    for mount in withdrawal.unconfirmed:
        click.secho(printable(f"Unconfirmed: {mount.mount_id} of {mount.session_id}"), fg="yellow")
