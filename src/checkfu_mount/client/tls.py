"""How any httpx client of this package secures a connection: by the machine's certificates, as Git does."""

import functools
import os
import ssl
from typing import Any

from ..wire.errors import CheckfuError, Code


@functools.cache
def _context(cafile: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=cafile)
    except OSError as error:
        raise CheckfuError(Code.MACHINE, f"SSL_CERT_FILE is not a file of certificates: {error}") from error


def settings_for(url: str) -> dict[str, Any]:
    # Plain HTTP has no use for the tens of milliseconds that the store takes to load, and a proxy
    # would take a clear-text token off this machine.
    secure = url.startswith("https:")
    return {"verify": secure and _context(os.environ.get("SSL_CERT_FILE")), "trust_env": secure}
