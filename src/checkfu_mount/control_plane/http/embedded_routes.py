"""The route that only an embedded control plane has."""

from fastapi import APIRouter

from ...wire.relatives import REPEAT_PATH, Repetition
from ...wire.resources import Withdrawal
from ..authority import withdrawal
from .calls import Caller

router = APIRouter(include_in_schema=False)


@router.post(REPEAT_PATH)
async def repeat_withdrawal(body: Repetition, call: Caller) -> Withdrawal:
    return await withdrawal.repeat(call.plane, call.key, body)
