"""Option values with units: `30s`, `7d`, `512MiB`."""

import re

import click


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, units: dict[str, float], example: str, whole: bool, most: str) -> None:
        self.name = name
        self._units, self._example, self._whole = units, example, whole
        self._most = most

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        amount = self._amount(str(value))
        if amount > self._amount(self._most):
            self.fail(f"{value!r} is more than {self._most}", param, ctx)
        if (int(amount) if self._whole else amount) <= 0:
            self.fail(f"{value!r} is not a {self.name} such as {self._example}", param, ctx)
        return int(amount) if self._whole else amount

    def _amount(self, text: str) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
        return float(match[1]) * self._units[match[2]] if match and match[2] in self._units else 0


DURATION = _Quantity(
    "duration",
    {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400},
    "30s, 15m or 7d",
    whole=False,
    most="36500d",
)
SIZE = _Quantity(
    "size",
    {"": 1, "b": 1}
    | {unit + end: 1024**power for power, unit in enumerate("kmgt", 1) for end in ("", "b", "ib")},
    "512MiB or 8GiB",
    whole=True,
    most="1048576TiB",
)
