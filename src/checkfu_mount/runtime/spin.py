"""Waiting without sleeping, for what usually comes sooner than a sleeping process can be woken."""

import os
import select
from time import perf_counter

# On one core, spinning would only keep out the process that is waited for.
_SECONDS = 150e-6 if len(os.sched_getaffinity(0)) > 1 else 0


def ready_soon(poller: "select.poll") -> bool:
    poll, give_up = poller.poll, perf_counter() + _SECONDS
    while not poll(0):
        if perf_counter() > give_up:
            return False
    return True
