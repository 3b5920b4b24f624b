"""What hosts with pull requests have in common.

A pull request is this settlement's only if it comes from its branch in the same repository, whatever
a host's filter returns. A search either reads every page that could hold one, or fails.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from pydantic import AliasChoices, AliasPath, Field, TypeAdapter, ValidationError

from ....wire.base import Model
from ..claims import Proposal
from .host import Refused, Reply, Unanswered, request
from .plain import PlainGit

T = TypeVar("T")
Authorize = Callable[[], Awaitable[object]]
"""Called before each page is asked for. It raises once the host may no longer be read."""

_PAGES = 200
_CLOCK_SKEW = 86_400


def _either(github: str, gitlab: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(AliasPath(*github.split(".")), gitlab), **options)


class PullRequest(Model):
    """Read from GitHub's shape, which Gitea shares, or from GitLab's."""

    number: int = _either("number", "iid")
    url: str = _either("html_url", "web_url", pattern=r"^https?://[!-~]+$")
    created_at: datetime
    title: str = ""
    state: str = ""
    branch: str = _either("head.ref", "source_branch")
    label: str | None = Field(default=None, validation_alias=AliasPath("head", "label"))
    """On Gitea, once a branch is deleted, only this still names it."""
    commit: str | None = _either("head.sha", "sha")
    from_repository: int | None = _either("head.repo.id", "source_project_id", default=None)
    into_repository: int = _either("base.repo.id", "target_project_id")


class Forge(PlainGit, ABC):
    """A host with pull requests. A subclass says how its API spells each thing."""

    time_limit: ClassVar[float | None] = None
    """Seconds after which a request for a pull request can no longer take effect, if that is known."""
    _pulls: ClassVar[str] = "/pulls"
    _closing: ClassVar[tuple[str, dict[str, str]]] = ("PATCH", {"state": "closed"})

    async def check_can_open(self) -> None:
        """Refuse what Git would put up with and the API will not: an old name, or a token for Git alone."""
        await self._call("GET", "")
        # No host says what a token may do. One that may open pull requests is told that this one is invalid.
        try:
            await self._call("POST", self._pulls, json={})
        except Refused as refusal:
            if refusal.status not in (400, 422):
                raise

    async def find(self, branch: str, since: float | None, authorize: Authorize) -> PullRequest | None:
        """The first pull request from `branch`: of all made after `since`, or without it, of those open."""
        return next(iter(await self._all(branch, since, authorize)), None)

    async def close_repeats(
        self, proposal: Proposal, since: float, authorize: Authorize
    ) -> PullRequest | None:
        """Return the branch's first pull request, and close each later one that `proposal` asked for.

        One with another title is a person's, or comes from a request whose own sender does the same.
        """
        pulls, title = await self._all(proposal.branch, since, authorize), self._fields(proposal)["title"]
        for pull in pulls[1:]:
            if pull.title == title and pull.state in ("open", "opened"):
                await authorize()
                method, fields = self._closing
                await self._call(method, f"{self._pulls}/{pull.number}", json=fields)
        return next(iter(pulls), None)

    async def _all(self, branch: str, since: float | None, authorize: Authorize) -> list[PullRequest]:
        """Oldest first."""
        found, query = [], self._query(branch, open_only=since is None)
        # `Link` says whether to go on, but not where: the token must not follow it to another host.
        for number in range(1, _PAGES + 1):
            await authorize()
            reply = await self._call("GET", self._pulls, params={"page": number, **query})
            # Gitea lists `null` for a pull request that it cannot load.
            page = list(filter(None, parse(list[PullRequest | None], reply)))
            own = [pull for pull in page if pull.from_repository == pull.into_repository]
            found += [pull for pull in own if branch in (pull.branch, pull.label)]
            # Every host lists the newest first.
            too_old = since and page and page[-1].created_at.timestamp() < since - _CLOCK_SKEW
            if too_old or not reply.has_next_page:
                return sorted({pull.number: pull for pull in found}.values(), key=lambda pull: pull.number)
        raise Unanswered(f"the Git host lists more than {_PAGES} pages of pull requests")

    async def open(self, proposal: Proposal) -> PullRequest:
        try:
            return parse(PullRequest, await self._call("POST", self._pulls, json=self._fields(proposal)))
        except Refused as refusal:
            if refusal.status == 409 or (refusal.status == 422 and "already exists" in str(refusal)):
                raise Unanswered("the Git host says that the pull request exists already") from None
            raise

    @abstractmethod
    def _api(self) -> tuple[str, dict[str, str]]:
        """The repository's URL in the API, and the headers for it."""

    @abstractmethod
    def _query(self, branch: str, open_only: bool) -> dict[str, str | int]:
        """What narrows a listing to the pull requests from `branch`, as far as the host can."""

    @abstractmethod
    def _fields(self, proposal: Proposal) -> dict[str, object]:
        """The body of the request that opens one."""

    @property
    def _name(self) -> str:
        """`owner/name`; on GitLab, with any groups between."""
        return self.remote.url.removeprefix(self.remote.base_url).strip("/").removesuffix(".git")

    async def _call(self, method: str, path: str, **options: Any) -> Reply:
        repository, headers = self._api()
        return await request(self.remote, method, repository + path, headers, **options)


def parse(shape: type[T], reply: Reply) -> T:
    try:
        return TypeAdapter(shape).validate_json(reply.content)
    except ValidationError:
        raise Unanswered("the Git host's answer is not what its API describes") from None
