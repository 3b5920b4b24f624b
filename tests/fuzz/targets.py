"""What must hold of each parser for any input: a clear refusal, or a result that is safe to use.

A target takes bytes, and raises if that does not hold. `scripts/fuzz` runs this module.
"""

import sys
from contextlib import nullcontext
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["checkfu_mount"]) if __name__ == "__main__" else nullcontext():
    from . import callers, formats, repositories, sandbox

TARGETS = formats.TARGETS | sandbox.TARGETS | callers.TARGETS | repositories.TARGETS
"""By name, each target and its seeds."""

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv.pop(1)]
    for number, seed in enumerate(seeds):
        Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, atheris.instrument_func(target))
    atheris.Fuzz()
