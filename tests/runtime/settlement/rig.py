"""Reading a diff or a settlement as plain values."""

import io

from tests.support.trees import applied


def patch_of(mounted, change, exclude=()):
    patch = io.BytesIO()
    mounted.write_patch(change, patch, exclude)
    return patch.getvalue()


def exported(mounted, change):
    """The source's contents once the patch is applied."""
    return applied(mounted.source, patch_of(mounted, change))


def left_out(change):
    return {entry.path.decode(): entry.reason for entry in change.left_out}
