"""The commands that the README and the guides show."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, mark="tested"):
    found = re.findall(rf"<!-- {mark} -->\n```\w+\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


def readme_session():
    """Each command of the README's first screen, and what it is shown to print."""
    session = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    return [step.split("\n", 1) for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]


def without_sizes(printed):
    """The README's own size is among what it shows."""
    return re.sub(r"[\d.]+ KiB", "", printed)
