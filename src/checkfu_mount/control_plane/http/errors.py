"""Every failure as the one error envelope. No reply repeats a value from the request's body."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from ...core.errors import Malformed
from ...core.names import printable
from ...wire.errors import HTTP_STATUS, CheckfuError, Code

log = logging.getLogger(__name__)

_CODES = {404: Code.NOT_FOUND, 405: Code.NOT_FOUND, 413: Code.TOO_LARGE}


def response_for(error: Exception) -> JSONResponse:
    code: str
    match error:
        case CheckfuError():
            code, message = error.code, error.message
        case Malformed():
            code, message = Code.MALFORMED, str(error)
        case RequestValidationError():
            first = error.errors()[0]
            code, message = Code.MALFORMED, f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        case HTTPException():
            code, message = _CODES.get(error.status_code, Code.MALFORMED), error.detail
        case ClientDisconnect():
            code, message = Code.MALFORMED, "the request's body was cut short"
        case UnicodeEncodeError():
            code, message = Code.MALFORMED, "the request holds text that is not valid Unicode"
        case _:
            log.error("a request failed", exc_info=error)
            code, message = Code.INTERNAL, "the control plane failed; its log says why"
    status = error.status_code if isinstance(error, HTTPException) else HTTP_STATUS.get(Code(code), 500)
    return JSONResponse({"error": {"code": code, "message": printable(message)}}, status)
