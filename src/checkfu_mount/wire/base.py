"""What every message shares: the base models, paths as JSON, and the error envelope."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

from ..core import names

VERSION_HEADER = "Checkfu-Version"
API_VERSION = "2026-08-31"
ACCEPTED_VERSIONS = (API_VERSION, "2026-08-27")


class Model(BaseModel):
    """A reply. Unknown fields are ignored, so a newer server can add some."""

    # Built on first use: most commands need a handful of these models.
    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)


class Request(Model):
    """A request. Unknown fields are refused, so a misspelt restriction is never dropped in silence."""

    model_config = ConfigDict(extra="forbid")


def _raw_path(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return names.from_text(value)
    raise ValueError("a path must be a string")


RawPath = Annotated[
    bytes,
    PlainValidator(_raw_path),
    PlainSerializer(names.to_text, when_used="json"),
    WithJsonSchema({"type": "string", "description": r"UTF-8, with `\\` and `\xNN` escapes."}),
]


class ErrorBody(Model):
    code: str
    message: str


class ErrorEnvelope(Model):
    error: ErrorBody
