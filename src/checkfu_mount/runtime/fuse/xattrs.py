"""The handlers for extended attributes, which a mount has only if it has a default overlay to keep them in.

Once a filesystem answers `getxattr`, the kernel asks it for `security.capability` before each change of
owner, and overlayfs asks at each lookup. Without these handlers it is told ENOSYS once, and never asks again.
"""

from collections.abc import Sequence

from pyfuse3 import InodeT, RequestContext, XAttrNameT

from ..overlay import xattrs
from .adapter import Adapter, handler


class AdapterWithXattrs(Adapter):
    """Attributes are all the sandbox's own, so reading them takes no check."""

    @handler
    async def getxattr(self: Adapter, inode: InodeT, name: XAttrNameT, ctx: RequestContext) -> bytes:
        binding, number = self._locate(inode)
        return xattrs.get(await binding.node(number), name)

    @handler
    async def listxattr(self: Adapter, inode: InodeT, ctx: RequestContext) -> Sequence[XAttrNameT]:
        binding, number = self._locate(inode)
        return list(map(XAttrNameT, xattrs.of(await binding.node(number))))

    @handler
    async def setxattr(
        self: Adapter, inode: InodeT, name: XAttrNameT, value: bytes, ctx: RequestContext
    ) -> None:
        binding, number = self._locate(inode)
        await binding.change_xattr(number, name, value, ctx)

    @handler
    async def removexattr(self: Adapter, inode: InodeT, name: XAttrNameT, ctx: RequestContext) -> None:
        binding, number = self._locate(inode)
        await binding.change_xattr(number, name, None, ctx)
