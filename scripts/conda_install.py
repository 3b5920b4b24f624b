"""Installs programs from conda-forge, with no need of conda: `conda_install.py FOLDER NAME…`."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: Path, names: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], names, virtual_packages=machine)
    await rattler.install(packages, folder.absolute(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads cannot be stopped, and one that calls into Python as it shuts down aborts the process.
    os._exit(0)
