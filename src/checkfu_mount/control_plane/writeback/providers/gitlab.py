"""GitLab, from its documented behaviour. What it calls a merge request is a pull request here."""

import re
from urllib.parse import quote

from ..claims import Proposal
from .forge import Forge

_TITLE_CHARACTERS = 255


class GitLab(Forge):
    _pulls = "/merge_requests"
    _closing = ("PUT", {"state_event": "close"})

    def _api(self) -> tuple[str, dict[str, str]]:
        headers = {"Authorization": f"Bearer {self.remote.token}"}
        return f"{self.remote.base_url}/api/v4/projects/{quote(self._name, safe='')}", headers

    def _query(self, branch: str, open_only: bool) -> dict[str, str | int]:
        return {"state": "opened" if open_only else "all", "source_branch": branch, "per_page": 100}

    def _fields(self, proposal: Proposal) -> dict[str, object]:
        return {
            "source_branch": proposal.branch,
            "target_branch": proposal.base,
            "title": ("Draft: " * proposal.draft + proposal.title)[:_TITLE_CHARACTERS],
            # GitLab obeys a line such as `/merge` with the token's rights, and an agent may have written
            # it. Markdown shows the escaped slash as a plain one.
            "description": re.sub(r"(?m)^/", r"\\/", proposal.body.replace("\r", "")),
        }
