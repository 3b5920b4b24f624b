"""Printing: JSON, tables, notes and progress. Whatever users wrote stays text."""

import json
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from ..api.progress import Advance
from ..core.names import printable


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    click.echo(json.dumps(to_jsonable_python(value), indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def note(message: str) -> None:
    click.echo(f"checkfu-mount: {printable(message)}", err=True)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(step: str, total: int | None) -> Iterator[Advance]:
    """A bar on a terminal, or a clock if the step's size is unknown. Nothing when piped."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    # No thread may outlast the bar: `run` waits for signals, which any other thread would take.
    tqdm.monitor_interval = 0
    tqdm.set_lock(threading.RLock())
    shape = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}" if total else "{desc} {elapsed}"
    finished = threading.Event()
    with tqdm(desc=printable(step), total=total, bar_format=shape, leave=False) as bar:

        def tick() -> None:
            while not finished.wait(0.5):
                bar.refresh()

        clock = threading.Thread(target=tick)
        clock.start()
        try:
            yield bar.update
        finally:
            finished.set()
            clock.join()
