"""Settles one writable binding: survey, refuse or export, seal, and remember the receipt.

Writers go on while a snapshot is surveyed. The patch is on disk before the export is sent, and whatever
was written between the snapshot and the seal is reported as a later change, which keeps the overlay.
"""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path
from typing import IO, Literal

import trio

from ...client.mount import MountClient
from ...core.bounds import LOCAL_PATCH, measure
from ...core.changes import Change, digest
from ...core.policy import Policy
from ...core.series import further_content
from ...host import durable
from ...wire.errors import CheckfuError, Code
from ...wire.mount import RunBinding
from ...wire.settlement import ChangeRecord, CommitRecord, Export, PullRequestText
from ..authority.table import Need
from ..binding import Binding
from ..overlay.upper import Snapshot, Upper
from ..reports import Budget, CommitSummary, Diff, LeftOut, Settlement
from .archive import write_archive
from .commits import Series, series_of
from .ledger import Ledger
from .patch import Patch, patch_of
from .refs import has_commits
from .survey import Survey, Terms, surveying
from .threads import compute
from .view import View

Form = Literal["patch", "commits"]

# The server takes about a quarter of a second to accept this many changes, and writers wait meanwhile.
_MOST_WHILE_PAUSED = 5000
_NOT_COMPARED_YET = [b"."]


class Settler:
    """Surveys a binding for `status`, `diff` and `settle`, and writes the forms of its change."""

    def __init__(
        self,
        spec: RunBinding,
        binding: Binding,
        upper: Upper,
        folder: Path,
        policy: Policy,
        client: MountClient,
    ) -> None:
        self.spec, self.upper, self.gate = spec, upper, binding.gate
        self.ledger = Ledger(spec, binding, upper, folder, client)
        self._binding, self._folder = binding, folder
        self._policy = policy
        self.turn = trio.Lock()
        """Held through each snapshot."""

    @property
    def settled(self) -> Settlement | None:
        return self.ledger.settled

    @asynccontextmanager
    async def surveyed(self, excluded: Sequence[bytes] = (), estimate: bool = False) -> AsyncIterator[Survey]:
        """The net change, which stays as it is until the block ends. A revocation cancels the block."""
        # Outputs are read again from the sealed overlay when they are saved, so nothing may come in between.
        with self.gate.guard(Need.SLOW_WORK):
            async with (
                self.turn,
                self.upper.snapshot(pause=self.spec.kind == "outputs") as snapshot,
                self.survey_of(snapshot, excluded, estimate) as survey,
            ):
                # Commits that undo one another are in no patch.
                if not survey.changes and await has_commits(survey.view):
                    survey.left_out.append(LeftOut(path=b".git/HEAD", reason="branch"))
                yield survey

    def survey_of(
        self, snapshot: Snapshot, excluded: Sequence[bytes] = (), estimate: bool = False
    ) -> AbstractAsyncContextManager[Survey]:
        """Of any instant. The caller holds `turn`, inside the gate's guard."""
        # Only sparse files and hard links can hold more than the quota, and copies of them would not.
        most = max(self._policy.bounds.total_bytes, LOCAL_PATCH.total_bytes)
        terms = Terms(self.spec, self._policy, self._folder, min(most, self.upper.usage().bytes_quota))
        return surveying(View(self._binding.tree, snapshot), terms, excluded, estimate)

    async def report(self, survey: Survey, patch: Patch, series: Series | None = None) -> Diff:
        commits = series.commits if series else []
        return Diff(
            binding_id=self.spec.id,
            mount_path=self.spec.mount_path,
            kind=self.spec.kind,
            changes=await compute(lambda: list(map(ChangeRecord.of, survey.changes))),
            left_out=survey.left_out,
            budget=self._budget(survey.changes),
            refusal=survey.refusal,
            lines=None if self.spec.kind == "outputs" else await patch.lines(),
            commits=[
                CommitSummary(author=each.author.partition(" <")[0], subject=each.subject[:200])
                for each in commits
            ],
            squashed=series.squashed if series else None,
        )

    async def budget(self) -> Budget:
        async with self.surveyed(estimate=True) as survey:
            return self._budget(survey.changes)

    def _budget(self, changes: Sequence[Change]) -> Budget:
        used, bounds = measure(changes), self._policy.bounds
        return Budget(
            files=used.files,
            bytes=used.total_bytes,
            largest_file_bytes=used.file_bytes,
            bounds=bounds,
            fits=bounds.holds(used),
        )

    async def diff(self, excluded: Sequence[bytes]) -> Diff:
        async with self.surveyed(excluded) as survey:
            report = await self.report(survey, await patch_of(survey), await self._series(survey))
        await self.gate.admit(Need.EXPORT)
        return report

    async def patch(self, excluded: Sequence[bytes], settled: bool, form: Form = "patch") -> IO[bytes]:
        """The change so far, or the one that was exported. The caller closes it."""
        # An export of release 0.1.0 has no file of commits.
        is_saved = settled and (form == "patch" or self._saved(form).exists())
        file = self._saved(form).open("rb") if is_saved else tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        async with self.releasing(file):
            if not settled:
                async with self.surveyed(excluded) as survey:
                    if form == "patch":
                        await (await patch_of(survey)).write(file)
                    else:
                        await write_archive(survey, await self._series(survey), None, file)
        return file

    @asynccontextmanager
    async def releasing(self, file: IO[bytes]) -> AsyncIterator[None]:
        """The block fills `file`, and the gate is asked afterwards. If either fails, it is closed."""
        try:
            yield
            await self.gate.admit(Need.EXPORT)
        except BaseException:
            file.close()
            raise

    async def export(self, survey: Survey, text: PullRequestText) -> None:
        """Send a survey that is within its bounds. Call it inside `surveyed`."""
        patch, series = await patch_of(survey), await self._series(survey, bool(text.squash))
        if self.spec.kind != "outputs":
            with self._saved("patch").open("wb") as file:
                await patch.write(file)
            with self._saved("commits").open("wb") as file:
                await write_archive(survey, series, text.title, file)
                written = [self._saved("patch"), *[self._saved("commits")] * bool(file.tell())]
            for path in written:
                await trio.to_thread.run_sync(durable.sync, path)
        report = await self.report(survey, patch, series)
        commits = series.commits if self.spec.pull_request else []
        export = Export(
            digest=await compute(digest, survey.changes),
            changes=report.changes,
            pull_request=text.model_copy(update={"squash": True}) if series.squashed else text,
            commits=list(map(CommitRecord.of, commits)),
        )

        async def content() -> AsyncIterator[bytes]:
            if self.spec.pull_request or self.spec.kind == "outputs":
                async for piece in _content(
                    survey, [*survey.changes, *further_content(survey.changes, commits)]
                ):
                    yield piece

        await self.gate.admit(Need.EXPORT)
        is_last_word = survey.view.snapshot.is_current() and len(survey.changes) <= _MOST_WHILE_PAUSED
        # Otherwise the record says from the start that more may have come, so that a crash keeps the overlay.
        with self._binding.pause.held() if is_last_word else nullcontext():
            later = [] if is_last_word else _NOT_COMPARED_YET
            await self.ledger.submit(report, survey.excluded, export, content, later)
        if later and survey.view.snapshot.is_current():
            self.ledger.amend(later_changes=[])

    async def _series(self, survey: Survey, squash: bool = False) -> Series:
        if survey.unread or not survey.changes:
            return Series([])
        return await series_of(survey, squash or self.spec.squash)

    def _saved(self, form: Form) -> Path:
        return self._folder / f"export.{form}"

    async def compare(self, survey: Survey) -> None:
        """Note what has changed since the export. Call it inside `surveyed`."""
        assert self.settled is not None
        exported = {record.change() for record in self.settled.changes}
        later = sorted({change.path for change in exported.symmetric_difference(survey.changes)})
        if later and list(survey.excluded) != self.settled.excluded:
            raise CheckfuError(
                Code.EXPORT_CONFLICT,
                f"{self.spec.mount_path} has been settled already, with a different diff",
            )
        self.ledger.amend(later_changes=later, left_out=survey.left_out)

    async def outputs(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        """The content of each exported change, end to end. The binding is sealed, so it is still there."""
        assert self.settled is not None
        async with self.surveyed(self.settled.excluded) as survey:
            async for piece in _content(survey, survey.changes):
                await send(piece)


async def _content(survey: Survey, changes: Sequence[Change]) -> AsyncIterator[bytes]:
    for change in changes:
        if change.size:
            async for piece in survey.blobs[change.oid].pieces():
                yield piece


async def settle_all(settlers: Sequence[Settler], excluded: Sequence[bytes], text: PullRequestText) -> None:
    """Export every binding, or none if any would be refused."""
    async with AsyncExitStack() as snapshots:
        surveys = []
        for settler in settlers:
            again = settler.settled.excluded if settler.settled else []
            surveys.append(await snapshots.enter_async_context(settler.surveyed(excluded or again)))
        for settler, survey in zip(settlers, surveys, strict=True):
            if not settler.settled and (refusal := survey.refusal):
                await settler.gate.admit(Need.EXPORT)
                raise CheckfuError(
                    Code.EXPORT_REFUSED, f"{settler.spec.mount_path} is not settled: {refusal}"
                )
        for settler, survey in zip(settlers, surveys, strict=True):
            await (settler.compare(survey) if settler.settled else settler.export(survey, text))
    for settler in settlers:
        if settler.settled and settler.settled.later_changes == _NOT_COMPARED_YET:
            async with settler.surveyed(settler.settled.excluded) as survey:
                await settler.compare(survey)
