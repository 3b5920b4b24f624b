"""An agent harness: admit a Run, mount it, let a command work in it, then settle or revoke.

    export CHECKFU_BASE_URL=http://127.0.0.1:8420 CHECKFU_API_KEY=$(cat plane/api.key)
    python examples/harness.py /srv/repos/site out.patch -- sh -c 'echo x >> README.md'

As root, the command runs as `nobody`. If it fails or overruns, its access is taken back.
"""

import argparse
import asyncio
import os
import pwd
import sys
import tempfile
from pathlib import Path

from checkfu_mount.api import ControlPlane, MountOptions, Terms, admit, mount_async


async def main(source: str, patch: Path, command: list[str], seconds: float) -> int:
    url = os.environ["CHECKFU_BASE_URL"]
    agent = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    identity = {"user": agent.pw_uid, "group": agent.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    options = MountOptions(uid=agent.pw_uid, gid=agent.pw_gid)
    with tempfile.TemporaryDirectory(prefix="sandbox-") as place:
        async with ControlPlane(url, os.environ["CHECKFU_API_KEY"]) as plane:
            run = await admit(plane, [f"work={source}"], Terms(read_write=True))
            async with mount_async(place, base_url=url, token=run.mount_token, options=options) as mount:
                # The agent gets neither the API key nor the mount token.
                process = await asyncio.create_subprocess_exec(
                    "env", "--chdir", mount.path / "work", *command, env={"PATH": os.defpath}, **identity
                )
                try:
                    status = await asyncio.wait_for(process.wait(), seconds)
                except TimeoutError:
                    status = None
                if status != 0:
                    # This reaches whatever it left running too, open files and all.
                    await plane.revoke(run.session_id)
                    print((await mount.status()).bindings[0].reason)
                    if status is None:
                        process.kill()
                        await process.wait()
                    await mount.unmount(discard=True)
                    return 1
                (settlement,) = await mount.settle()
                with patch.open("wb") as file:
                    await mount.write_patch(settlement, file)
                print(f"{len(settlement.changes)} changed; the patch is in {patch}")
                return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("patch", type=Path)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--seconds", type=float, default=600)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
