"""What one embedded control plane asks of another. No other server has the route."""

from .base import Request

REPEAT_PATH = "/v1/repeated-withdrawals"


class Repetition(Request):
    """A revocation or an erasure that has been made on one, and is to be made on this one alone."""

    id: str
    erases: bool
    keep_forks: bool = False
