"""Option values with units: `30s`, `7d`, `512MiB`."""

import re

import click


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, units: dict[str, float], example: str, whole: bool) -> None:
        self.name = name
        self._units, self._example, self._whole = units, example, whole

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
        amount = float(match[1]) * self._units.get(match[2], 0) if match else 0
        if (int(amount) if self._whole else amount) <= 0:
            self.fail(f"{value!r} is not a {self.name} such as {self._example}", param, ctx)
        return int(amount) if self._whole else amount


DURATION = _Quantity(
    "duration", {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}, "30s, 15m or 7d", whole=False
)
SIZE = _Quantity(
    "size",
    {"": 1, "b": 1}
    | {unit + end: 1024**power for power, unit in enumerate("kmgt", 1) for end in ("", "b", "ib")},
    "512MiB or 8GiB",
    whole=True,
)
