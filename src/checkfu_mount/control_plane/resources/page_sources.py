"""A Git source that was given as the address of a page in a browser, made into a repository and a ref."""

from ...core import pages
from ...wire.identity import Key
from ...wire.resources import FileTreeCreate, GitSource
from ..access import connections, identity
from ..plane import Plane
from ..store.git_import import list_refs


async def resolved(plane: Plane, key: Key, request: FileTreeCreate) -> FileTreeCreate:
    """`request` itself, unless it names a page. A ref that it gives outranks the page's."""
    source = request.source
    if (
        not isinstance(source, GitSource)
        or (page := pages.read(source.repository)).repository == source.repository
    ):
        return request
    ref = source.ref or next(iter(page.refs), None)
    source = source.model_copy(update={"repository": page.repository})
    if not source.ref and len(page.refs) > 1:
        await plane.db.read(
            lambda tx: identity.permission(tx, key, request.acted_as, source.connection_id, page.repository)
        )
        remote = await connections.remote(plane, source)
        listed = await list_refs(remote, options=("--heads", "--tags"))
        names = {name.split("/", 2)[-1] for name in listed.ids}
        ref = next((name for name in reversed(page.refs) if name in names), ref)
    return request.model_copy(update={"source": source.model_copy(update={"ref": ref})})
