"""Opening the authority channel, and saying why it could not be opened or has ended."""

from functools import partial

import httpx
import trio
from pydantic import TypeAdapter

from ...client.link import Link
from ...client.mount import MountClient
from ...client.nodes import NODE_PATIENCE, Node
from ...core.errors import Malformed
from ...wire.errors import CheckfuError, Code
from ...wire.mount import FromServer, Hello

MOST_PATIENCE = 10
_BETWEEN_RETURNS = 5

parse = TypeAdapter[FromServer](FromServer).validator.validate_json


class Dialer:
    """Makes each connection of one mount's channel."""

    def __init__(self, client: MountClient, mount_id: str) -> None:
        self._client, self._mount_id = client, mount_id
        self._nodes, self._node = client.nodes, client.nodes.current
        self.most_patience = NODE_PATIENCE if self._nodes.are_several else MOST_PATIENCE

    async def dial(self, patience: float = MOST_PATIENCE) -> tuple[Link, Hello]:
        """A link to the first node that greets it, and the greeting. Any failure is a `CheckfuError`."""
        *others, last = self._nodes.in_turn()
        for node in others:
            try:
                return await self._dial(node, min(patience, NODE_PATIENCE))
            except CheckfuError as error:
                if error.code != Code.UNREACHABLE:
                    raise
        return await self._dial(last, patience)

    def link_failed(self) -> None:
        self._nodes.pass_over(self._node)

    async def until_an_earlier_node_is_well(self) -> None:
        """The first node named is likely the nearest, so a mount does not stay away longer than it must."""
        if self._node is self._nodes.all[0]:
            await trio.sleep_forever()
        await trio.sleep(_BETWEEN_RETURNS)
        while not await self._nodes.return_to_earlier(self._node):
            await trio.sleep(_BETWEEN_RETURNS)

    async def _dial(self, node: Node, patience: float) -> tuple[Link, Hello]:
        self._node = self._nodes.current = node
        try:
            with trio.fail_after(patience):
                link = await trio.to_thread.run_sync(
                    partial(self._client.channel, node, self._mount_id, patience),
                    abandon_on_cancel=True,
                    # Not the shared pool, which a sandbox can fill with slow calls to `fsync`.
                    limiter=trio.CapacityLimiter(1),
                )
                try:
                    return link, await _greeting(link)
                except BaseException:
                    link.socket.close()
                    raise
        except Exception as failure:
            raise self.explain(failure) from failure

    def explain(self, failure: BaseException) -> CheckfuError:
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
        if isinstance(failure, CheckfuError):
            return failure
        if isinstance(failure, trio.TooSlowError | httpx.TimeoutException):
            failure = TimeoutError("it does not answer")
        elif isinstance(failure, ValueError):
            failure = Malformed("its answer is not well formed")
        return self._client.unreachable(failure)


async def _greeting(link: Link) -> Hello:
    while (text := next(link.receive(), None)) is None:
        await trio.lowlevel.wait_readable(link.socket)
    if not isinstance(hello := parse(text), Hello):
        raise Malformed("the channel did not open with a greeting")
    return hello
