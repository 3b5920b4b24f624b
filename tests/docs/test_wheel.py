import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.support.trees import applied

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_the_main_job_outside_the_checkout(world):
    def python(executable, *arguments):
        return subprocess.check_output([executable, *arguments], cwd=world.folder, text=True).strip()

    python(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    (wheel,) = world.folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "checkfu_mount/py.typed" in archive.namelist()
    python(sys.executable, "-m", "venv", "--without-pip", "env")
    theirs = world.folder / "env/bin/python"
    python(sys.executable, "-m", "pip", "--python", theirs, "install", "-q", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed, so this needs no network. Their folder's own `.pth` files are not read.
    packages = Path(python(theirs, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(ROOT / "src") not in python(theirs, "-c", "import sys; print(sys.path)")

    repo = world.repo({"a": "one\n"})
    command = [theirs.with_name("checkfu-mount"), "run", repo, "--patch", "out.patch", "--", "mv", "a", "b"]
    subprocess.run(command, cwd=world.folder, env=world.env, check=True)
    assert applied(repo, (world.folder / "out.patch").read_bytes()) == {"b": b"one\n"}
