"""`scripts/conformance`: one line for each job, and status 1 if any of them fails."""

import argparse
import sys
import time
import traceback

from tests.support.ways import WAYS
from tests.support.world import World

from . import durability, newcomer, nodes, programs, scale, survival

JOBS = programs.JOBS | scale.JOBS | durability.JOBS | survival.JOBS | newcomer.JOBS | nodes.JOBS


def main():
    parser = argparse.ArgumentParser(prog="scripts/conformance")
    parser.add_argument("--way", choices=WAYS, default="checked", help="how the binding is served")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    failed = False
    for name in arguments.jobs or JOBS:
        started = time.monotonic()
        try:
            with World(patience=1800) as world:
                verdict, said = "ok", JOBS[name](world, arguments.way)
        except Exception as error:
            traceback.print_exc()
            failed, verdict, said = True, "FAILED", repr(error)[:200]
        print(f"{verdict:6} {name:10} {time.monotonic() - started:4.0f} s  {said}", flush=True)
    return failed


sys.exit(main())
