"""The table, explored against every behaviour of a provider and a network."""

from itertools import product
from typing import NamedTuple

import pytest

from checkfu_mount.control_plane.writeback.states import START, TABLE, Effect, Event, Phase, State
from checkfu_mount.wire.settlement import Outcome


class World(NamedTuple):
    """What is true of the current effect, which the server cannot see."""

    state: State
    made: bool = False
    adrift: bool = False
    """An unanswered request may still arrive."""
    permitted: bool = False
    """A person has said to retry since the last request that could have had an effect."""


def moves(world):
    """Each (event, world after it) that reality allows. None is a request arriving late."""
    waiting = world.state.phase in (Phase.SENT, Phase.RESENT)
    if world.adrift:
        yield None, world._replace(made=True)
    yield Event.RETRY, world._replace(permitted=True)
    yield Event.REFUSED, world
    yield Event.DEFERRED, world
    if waiting:
        yield Event.CONFIRMED, world._replace(made=True)
        yield Event.UNANSWERED, world._replace(adrift=True, permitted=False)
        return
    yield Event.INTENT, world
    yield Event.UNSEEN, world
    if world.made:
        yield Event.CONFIRMED, world
    else:
        yield Event.LAPSED, world._replace(adrift=False)


def explore(last):
    seen, waiting = set(), [World(START)]
    while waiting:
        if (world := waiting.pop()) in seen:
            continue
        seen.add(world)
        for event, after in moves(world):
            if event is None:
                waiting.append(after)
            elif world.state.accepts(event):
                state = world.state.after(event, last)
                after = after._replace(state=state) if state.effect is world.state.effect else World(state)
                if state.phase is Phase.UNCERTAIN:
                    after = after._replace(permitted=False)
                waiting.append(after)
                yield world, event, after


@pytest.mark.parametrize("last", Effect)
def test_nothing_is_sent_beside_an_unanswered_request_unless_a_person_said_so(last):
    sending = [world for world, event, _ in explore(last) if event is Event.INTENT]
    assert any(world.adrift for world in sending)
    assert all(world.permitted for world in sending if world.adrift)


@pytest.mark.parametrize("last", Effect)
def test_failed_and_done_are_only_said_when_true(last):
    for _, _, world in explore(last):
        if world.state.phase is Phase.FAILED:
            assert not world.made
            assert not world.adrift
        if world.state.phase is Phase.DONE:
            assert world.made


def test_every_transition_can_happen():
    used = {(world.state.phase, event) for world, event, _ in explore(Effect.PULL_REQUEST)}
    listed = {(phase, event) for phase in Phase for event in TABLE[phase]}
    # The exception is a pull request that somebody opened by hand, which this model leaves out.
    assert listed - used == {(Phase.READY, Event.CONFIRMED)}


def test_a_finished_writeback_never_moves_and_a_failed_one_only_when_asked():
    for effect, event in product(Effect, Event):
        assert not State(effect, Phase.DONE).accepts(event)
        assert State(effect, Phase.FAILED).accepts(event) == (event is Event.RETRY)


@pytest.mark.parametrize(
    ("last", "outcomes"),
    [
        (Effect.PUSH, {(Outcome.BRANCH_PUSHED, True)}),
        (
            Effect.PULL_REQUEST,
            set(
                product(
                    (Outcome.PULL_REQUEST_OPENED, Outcome.PENDING, Outcome.FAILED, Outcome.UNCERTAIN), [True]
                )
            ),
        ),
    ],
)
def test_a_receipt_names_a_branch_only_once_it_is_pushed(last, outcomes):
    unpushed = set(product((Outcome.PENDING, Outcome.FAILED, Outcome.UNCERTAIN), [False]))
    assert {(world.state.outcome, world.state.pushed) for _, _, world in explore(last)} == outcomes | unpushed
