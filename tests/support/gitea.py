"""A real Gitea on loopback.

    with running_gitea() as gitea:            # about 3 s, so share it between tests
        repo = gitea.create({"a.txt": "a"})   # private; `gitea.token` may push
        ...                                   # f"{gitea.url}/{repo.name}.git"
        repo.branches(), repo.pulls(), repo.path

`github.running_github` has the same shape.
"""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from .repos import git, make_repo

_CONFIGURATION = """\
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}{sub_path}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}{sub_path}/
USE_SUB_URL_PATH = true
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""


class Pull(NamedTuple):
    number: int
    url: str
    branch: str
    base: str
    title: str
    body: str
    draft: bool


class HostedRepo:
    """A repository on a host, whose bare folder is `path`."""

    def __init__(self, host, name, path):
        self.host, self.name, self.path = host, name, path

    def git(self, *arguments):
        return git(self.path, "--git-dir=.", *arguments)

    def branches(self):
        """`{branch: commit}`, without `main`."""
        lines = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return {name: oid for name, oid in map(str.split, lines.splitlines()) if name != "main"}

    @property
    def url_with_token(self):
        return f"{self.host.url}/{self.name}.git".replace("//", f"//x-access-token:{self.host.token}@")

    def push(self, clone, *refspecs):
        """Push from a local clone, as somebody else would."""
        git(clone, "push", "--quiet", self.url_with_token, *refspecs)

    def reject_pushes(self, message):
        """Install a hook that says `message` and refuses. Returns its file."""
        hook = self.path / "hooks" / self.hook_name
        hook.write_text(f"#!/bin/sh\necho '{message}' >&2\nexit 1\n")
        hook.chmod(0o755)
        return hook


class GiteaRepo(HostedRepo):
    hook_name = "pre-receive.d/refuse"

    def api(self, method, path="", **body):
        return self.host.api(method, f"/repos/{self.name}{path}", **body)

    def pulls(self):
        found = []
        while page := self.api("GET", f"/pulls?state=all&sort=oldest&limit=1&page={len(found) + 1}"):
            (pull,) = page
            ends = pull["head"]["label"], pull["base"]["label"]
            title = pull["title"].removeprefix("WIP: ")
            found.append(Pull(pull["number"], pull["html_url"], *ends, title, pull["body"], pull["draft"]))
        return found

    def open(self, branch):
        return self.api("POST", "/pulls", head=branch, base="main", title="by hand")["number"]

    def close(self, number):
        self.api("PATCH", f"/pulls/{number}", state="closed")

    def open_numbers(self):
        return sorted(pull["number"] for pull in self.api("GET", "/pulls?state=open"))

    def merge_and_delete(self, number):
        # Gitea refuses until it has worked out whether the pull request can be merged.
        merge = {"Do": "merge", "delete_branch_after_merge": True}
        _eventually(lambda: self.api("POST", f"/pulls/{number}/merge", **merge) or True)


class Gitea:
    provider = "gitea"

    def __init__(self, url, home, token, reader_token):
        self.url, self._home, self.token = url, home, token
        self.reader_token = reader_token
        """Another user's, who may read each repository and not write to it."""

    def api(self, method, path, **body):
        headers = {"Authorization": f"token {self.token}"}
        options = {"json": body or None, "trust_env": False, "verify": False, "timeout": 60}
        response = httpx.request(method, f"{self.url}/api/v1{path}", headers=headers, **options)
        return response.json() if response.raise_for_status().content else None

    def create(self, files):
        """A repository whose `main` holds `files`, or is the `main` of the local repository `files`."""
        name = self.api("POST", "/user/repos", name=secrets.token_hex(6), private=True)["full_name"]
        repo = GiteaRepo(self, name, self._home / "data/gitea-repositories" / f"{name}.git")
        repo.api("PUT", "/collaborators/reader", permission="read")
        with local_repo(files) as clone:
            repo.push(clone, "main")
        # Until the first push has been digested, the pull request routes give 404.
        _eventually(lambda: not repo.api("GET")["empty"])
        return repo


@contextmanager
def local_repo(files):
    with tempfile.TemporaryDirectory() as folder:
        yield files if isinstance(files, Path) else make_repo(Path(folder, "repo"), files)


def _eventually(attempt):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if attempt():
                return
        time.sleep(0.05)
    assert attempt(), "Gitea did not get there in time"


@contextmanager
def running_gitea(sub_path=""):
    tools = Path(__file__).parents[2] / ".tools/bin"
    installed = shutil.which("gitea", path=f"{tools}:{os.environ['PATH']}")
    assert installed, "these tests need Gitea, at .tools/bin/gitea or on PATH"
    # Gitea refuses root, and another user may be unable to reach the checkout or pytest's folders.
    with tempfile.TemporaryDirectory(prefix="gitea-", dir="/tmp") as folder, socket.socket() as reserved:
        home = Path(folder)
        options = {"cwd": home, "env": {"HOME": folder, "PATH": "/usr/local/bin:/usr/bin:/bin"}}
        # Bound but not listening: nobody else is given the port, and Gitea can still take it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (home / "app.ini").write_text(_CONFIGURATION.format(home=home, port=port, sub_path=sub_path))
        user = pwd.getpwuid(os.geteuid())
        if user.pw_uid == 0:
            user = pwd.getpwnam("nobody")
            installed = shutil.copy(installed, home)
            for path in (home, home / "app.ini"):
                os.chown(path, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        options["env"]["USER"] = user.pw_name
        command = [installed, "--config", home / "app.ini"]

        def run(*arguments):
            done = subprocess.run([*command, *arguments], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def token_of_new_user(name):
            identity = ["--username", name, "--email", f"{name}@example.invalid", "--random-password"]
            token = ["--must-change-password=false", "--access-token", "--access-token-scopes", "all"]
            return run("admin", "user", "create", *identity, *token).split()[-1]

        run("migrate")
        gitea = Gitea(
            f"http://127.0.0.1:{port}{sub_path}", home, token_of_new_user("acme"), token_of_new_user("reader")
        )
        with subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options) as process:
            try:
                _eventually(lambda: gitea.api("GET", "/version"))
                yield gitea
            finally:
                process.kill()
