"""One step of a writeback: look at the provider, and send the next request if the table allows it.

Authority and policy are evaluated before each read and each effect. The intent is stored in a
transaction that evaluates authority once more, and the request starts straight after it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from ...core.errors import Malformed
from ...wire.errors import CheckfuError, Code
from ...wire.mount import Cause
from ...wire.resources import GitSource, TreeBindingCreate
from ..access import connections
from ..authority.standing import evaluate
from ..database.runs import Holding
from ..database.transaction import Transaction
from ..plane import Plane
from . import checks, claims, commit
from .claims import Claim
from .providers import adapter, lfs
from .providers.forge import Forge, PullRequest
from .providers.host import Deferred, Refused, Setback, Unanswered
from .providers.plain import PlainGit
from .states import Effect, Event, Phase, State

log = logging.getLogger(__name__)

ATTEMPTS = 6
"""Attempts known to have had no effect, after which the writeback fails and waits for a person."""
_BETWEEN_LOOKS = (0.5, 2, 8, 0)


class Step:
    """Only one step of a binding runs at a time, though a person's retry can come in the middle of it."""

    def __init__(self, plane: Plane, claim: Claim, folder: Path) -> None:
        assert claim.writeback
        self._plane, self._binding_id, self._before = plane, claim.binding_id, claim.writeback
        self._folder = folder
        self._began = time.time()

    async def take(self) -> None:
        state = self._before.state
        if state.accepts(Event.UNANSWERED):
            await self._record(Event.UNANSWERED, "the control plane stopped while its request was under way")
        elif state.accepts(Event.INTENT) and self._before.attempts >= ATTEMPTS:
            await self._record(Event.REFUSED, f"gave up after {ATTEMPTS} attempts: {self._before.detail}")
        else:
            await self._look_then_send(may_send=state.accepts(Event.INTENT))

    async def _look_then_send(self, may_send: bool) -> None:
        sent = False
        try:
            host = await self._permitted()
            found = await self._look(host)
            if not found and not may_send:
                await self._not_found(host)
                return
            if not found:
                pack = await commit.pack_of(self._folder) if self._pushing else b""
                large = commit.lfs_files(self._folder) if self._pushing else {}
                await lfs.upload(host.remote, self._before.proposal.branch, large, self._permitted)
                await self._permitted()
                await self._record(Event.INTENT)
                sent = True
                if not self._plane.node.may_answer():
                    raise Deferred("the control plane was out of touch with its database")
                found = await self._send(host, pack)
        except Exception as error:
            if isinstance(error, CheckfuError) and error.code == Code.UNAVAILABLE:
                # The next step finds out from the database how far this one got.
                raise
            if not isinstance(error, Setback):
                log.exception("a writeback step failed", extra={"binding_id": self._binding_id})
                error = Unanswered("the control plane failed; its log says why")
            pause = error.pause(self._before.attempts) if isinstance(error, Deferred) else 0
            await self._record(_event_for(error, may_send, sent), str(error), pause)
        else:
            pull = await self._pull_request(host, found)
            await self._record(Event.CONFIRMED, pull_request=(pull.number, pull.url) if pull else None)

    async def _pull_request(self, host: PlainGit, found: PullRequest | bool) -> PullRequest | None:
        """The one that the receipt names: the one just opened, or for an update, the branch's own."""
        proposal = self._before.proposal
        if proposal.moves_from and isinstance(host, Forge):
            # The push has landed, which a failure to find this must not hide.
            with suppress(Setback):
                return await host.find(proposal.branch, None, self._permitted)
        return found if isinstance(found, PullRequest) else None

    @property
    def _pushing(self) -> bool:
        return self._before.state.effect is Effect.PUSH

    async def _permitted(self) -> PlainGit:
        """The provider, if authority and policy allow this writeback to use it at this instant."""
        holding = await self._plane.db.read(self._holding)
        assert holding.tree
        terms, source = holding.binding.terms, holding.tree.origin
        assert isinstance(terms, TreeBindingCreate)
        assert terms.writeback
        assert isinstance(source, GitSource)
        try:
            limits = self._plane.settings.pull_request_bounds
            checks.allowed(commit.changes_of(self._folder), limits, terms.writeback.protected_paths)
            return adapter(await connections.remote(self._plane, source))
        except (CheckfuError, Malformed) as error:
            if isinstance(error, CheckfuError) and error.code == Code.UNAVAILABLE:
                raise
            raise Refused(str(error)) from None

    def _holding(self, tx: Transaction) -> Holding:
        if (claim := claims.load(tx, self._binding_id)) is None:
            raise Refused(Cause.SESSION_ERASED.sentence)
        standing = evaluate(tx.runs.basis(claim.run_id), time.time())
        if cause := standing.closed.get(self._binding_id):
            raise Refused(cause.sentence)
        return standing.holding(self._binding_id)

    async def _look(self, host: PlainGit) -> PullRequest | bool:
        """What shows that the current effect has been made, if anything does."""
        if self._before.proposal.moves_from:
            return await self._look_for_update(host)
        branch = self._before.proposal.branch
        tip = await host.tip(branch) if self._pushing else None
        if tip is None and isinstance(host, Forge):
            pull = await host.find(branch, self._before.claimed_at, self._permitted)
            if not self._pushing:
                return pull or False
            # A branch that was merged and deleted lives on in its pull request.
            tip = pull.commit if pull else None
        if tip not in (None, self._before.commit):
            raise Refused(f"the branch name {branch} is taken: it is at {tip}, not at this commit")
        return tip is not None

    async def _look_for_update(self, host: PlainGit) -> bool:
        branch, commit_id = self._before.proposal.branch, self._before.commit
        tip = await host.tip(branch)
        if tip == commit_id:
            return True
        await self._permitted()
        async with self._plane.storage.staging() as scratch:
            if tip == self._before.proposal.moves_from:
                # It may have become the default since the binding was made.
                await host.check_not_default(branch, scratch)
                return False
            # Somebody may have pushed on top of a push of ours whose answer was lost.
            if tip and await host.contains(branch, commit_id, scratch):
                return True
        fate = f"has moved to {tip}" if tip else "was deleted"
        raise Refused(f"the branch {branch} {fate} since it was mounted, so nothing is pushed")

    async def _send(self, host: PlainGit, pack: bytes) -> PullRequest | bool:
        if not self._pushing:
            assert isinstance(host, Forge)
            try:
                opened = await host.open(self._before.proposal)
            except Unanswered:
                await self._close_repeats(host)
                raise
            return await self._close_repeats(host) or opened
        proposal = self._before.proposal
        await host.push(proposal.branch, self._before.commit, pack, proposal.moves_from)
        return True

    async def _close_repeats(self, host: Forge) -> PullRequest | None:
        """The pull request that stands, if this request may not have been the only one.

        A node can freeze just before it sends, and wake after another has sent in its place. No test before
        the sending can rule that out. But a second request follows only once the first is recorded as lost,
        so each sender that finds that record looks afterwards, and whoever was later takes its own back.
        """
        for pause in _BETWEEN_LOOKS:
            try:
                claim = await self._plane.db.read(lambda tx: claims.load(tx, self._binding_id))
                if not (claim and claim.writeback and claim.writeback.lost_at):
                    return None
                return await host.close_repeats(
                    self._before.proposal, self._before.claimed_at, self._permitted
                )
            except (Setback, CheckfuError) as error:
                extra = {"binding_id": self._binding_id, "reason": str(error)}
                log.warning("a second pull request could not be ruled out", extra=extra)
                if isinstance(error, Refused):
                    break
                await asyncio.sleep(pause)
        return None

    async def _not_found(self, host: PlainGit) -> None:
        limit = host.time_limit if isinstance(host, Forge) and not self._pushing else None
        if limit is not None and self._began >= self._before.lost_at + limit:
            await self._record(Event.LAPSED, self._before.detail)
        elif self._before.state.phase is Phase.LOST:
            effect = "push" if self._pushing else "pull request"
            await self._record(
                Event.UNSEEN, f"{self._before.detail}; the {effect} is not there, but may yet appear"
            )

    async def _record(
        self, event: Event, detail: str = "", pause: float = 0, pull_request: tuple[int, str] | None = None
    ) -> None:
        def record(tx: Transaction) -> State | None:
            if event is Event.INTENT:
                self._holding(tx)
            claim = claims.load(tx, self._binding_id)
            if not (claim and claim.writeback):  # The Session was erased meanwhile.
                return None
            if tx.bindings.get(self._binding_id).worker_id != self._plane.node.id:
                raise CheckfuError(Code.UNAVAILABLE, "another node has taken this writeback over")
            claim.writeback.apply(event, detail, pause)
            claim.writeback.pull_request = pull_request
            claims.save(self._plane, tx, claim)
            return claim.writeback.state

        if state := await self._plane.db.write(record):
            log.info("writeback", extra={"binding_id": self._binding_id, **state._asdict()})


def _event_for(setback: Exception, may_send: bool, sent: bool) -> Event:
    if not may_send:
        return Event.UNSEEN
    if isinstance(setback, Refused):
        return Event.REFUSED
    return Event.UNANSWERED if sent and isinstance(setback, Unanswered) else Event.DEFERRED
