"""Fetching a history from a Git host."""

import re

from ..processes.git import Remote
from ..store import git_import
from .refs import HEADS, TAGS, Listing, Refs
from .scratch import Scratch


async def survey(remote: Remote, branch: str | None) -> Listing:
    wanted = ["HEAD", f"{TAGS}*", *([HEADS + branch] if branch else [])]
    ids, _, targets = await git_import.list_refs(remote, *wanted)
    if "HEAD" in targets and "HEAD" in ids:
        ids[targets["HEAD"]] = ids["HEAD"]
    return Listing(ids, targets, is_bare=True)


async def fetch(scratch: Scratch, remote: Remote, commit: str, refs: Refs, most_bytes: int) -> Refs:
    """Get the commit's history and the branches'. Returns `refs` with the tags that point into those."""
    tips = dict.fromkeys([commit, *refs.branches.values()])
    # Git adds each tag that points into what it fetches, and no other.
    wanted = [f"{tip}:refs/wanted/{tip}" for tip in tips]
    options = ("--quiet", "--no-recurse-submodules", "--update-shallow")
    done = await git_import.fetch(scratch.folder, remote, most_bytes, *options, remote.url, *wanted)
    git_import.output_of(done, remote)
    followed = await scratch.git("for-each-ref", "--format=%(refname) %(objectname)", TAGS)
    return refs._replace(tags=dict(re.findall(r"^(\S+) (\w+)$", followed, re.M | re.A)))
