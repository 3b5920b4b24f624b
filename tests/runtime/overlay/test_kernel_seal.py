"""The seal of a kernel overlay, with the commands that it would run kept in a list."""

from checkfu_mount.runtime import mounts
from checkfu_mount.runtime.overlay.kernel import KernelOverlay


async def test_a_seal_that_is_lifted_during_a_snapshot_is_gone_when_that_ends(monkeypatch, tmp_path):
    remounts = []

    async def run(*command):
        remounts.extend(word.split(",")[2] for word in map(str, command) if word.startswith("remount"))

    overlay = KernelOverlay(None, tmp_path, tmp_path / "target")
    monkeypatch.setattr(mounts, "thaw", lambda disk: None)
    overlay._run, overlay._mounted = run, True
    await overlay.seal()
    async with overlay.snapshot():
        await overlay.unseal()
        assert remounts == ["ro"]
    assert remounts == ["ro", "rw"]
