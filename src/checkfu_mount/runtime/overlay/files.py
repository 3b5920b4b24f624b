"""The overlay's content: one host file for each inode that has been written, named by its number.

No name that the sandbox chose reaches the host. Few descriptors stay open, however many the
sandbox holds. A node whose file is missing is empty.
"""

import os
from contextlib import suppress
from pathlib import Path

_MOST_OPEN = 64


class Files:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self._open: dict[int, int] = {}

    def path(self, number: int) -> Path:
        return self.folder / str(number)

    def descriptor(self, number: int) -> int:
        """Valid until the next await."""
        descriptor = self._open.get(number)
        if descriptor is None:
            if len(self._open) >= _MOST_OPEN:
                os.close(self._open.pop(next(iter(self._open))))
            descriptor = os.open(str(number), os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._folder)
            self._open[number] = descriptor
        return descriptor

    def let_go(self, number: int) -> None:
        if (descriptor := self._open.pop(number, None)) is not None:
            os.close(descriptor)

    def delete(self, numbers: list[int]) -> None:
        """Safe to call from a thread, for files that have been let go."""
        for number in numbers:
            with suppress(FileNotFoundError):
                os.unlink(str(number), dir_fd=self._folder)

    def close(self) -> None:
        for number in list(self._open):
            self.let_go(number)
        os.close(self._folder)
