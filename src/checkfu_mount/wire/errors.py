"""Every error code, and the one exception that carries it. Light enough for any command to import."""

import enum


class Code(enum.StrEnum):
    # Checkfu's.
    INVALID_KEY = "auth.invalid_key"
    MALFORMED = "validation.malformed"
    TOO_LARGE = "validation.payload_too_large"
    RATE_LIMITED = "budget.exceeded"
    USAGE_LIMIT = "billing.usage_limit_reached"
    PAYMENT_REQUIRED = "billing.payment_required"
    NO_CAPACITY = "model.platform_capacity_reached"
    # This project's server.
    FORBIDDEN = "auth.forbidden"
    NOT_FOUND = "resource.not_found"
    CONFLICT = "resource.conflict"
    IDEMPOTENCY_CONFLICT = "idempotency.conflict"
    BAD_SOURCE = "source.unusable"
    PROVIDER_UNAVAILABLE = "source.unavailable"
    EXPORT_REFUSED = "settlement.refused"
    EXPORT_CONFLICT = "settlement.conflict"
    UNAVAILABLE = "server.unavailable"
    INTERNAL = "server.internal"
    # Raised on the caller's own machine; never sent over HTTP.
    USAGE = "local.usage"
    UNREACHABLE = "local.unreachable"
    MACHINE = "local.machine"
    BUSY = "local.busy"
    NOT_MOUNTED = "local.not_mounted"


HTTP_STATUS = {
    Code.INVALID_KEY: 401,
    Code.MALFORMED: 400,
    Code.TOO_LARGE: 413,
    Code.RATE_LIMITED: 429,
    Code.USAGE_LIMIT: 402,
    Code.PAYMENT_REQUIRED: 402,
    Code.NO_CAPACITY: 503,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.CONFLICT: 409,
    Code.IDEMPOTENCY_CONFLICT: 409,
    Code.BAD_SOURCE: 422,
    Code.PROVIDER_UNAVAILABLE: 502,
    Code.EXPORT_REFUSED: 422,
    Code.EXPORT_CONFLICT: 409,
    Code.UNAVAILABLE: 503,
    Code.INTERNAL: 500,
}


class CheckfuError(Exception):
    """A failure with a stable `code`, and a one-line `message` that holds no secret."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
