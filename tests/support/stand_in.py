"""What the stand-ins for GitHub and GitLab share. Git itself serves their repositories.

They have the shape of `gitea.running_gitea`, and besides, `repo.answer_next(...)` makes one give a rate
limit, or an error after the work is done. A subclass spells its host's API.
"""

import base64
import gzip
import json
import os
import secrets
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from checkfu_mount.core.git import ISOLATED_ENVIRONMENT

from .gitea import HostedRepo, Pull, local_repo
from .lossy_proxy import LoopbackServer
from .repos import git

# Smaller than a real host's 100, so that a few pull requests need several pages.
_PAGE = 2


def as_json(status, body, headers=()):
    return status, [("Content-Type", "application/json"), *headers], json.dumps(body).encode()


@dataclass
class Opened:
    """A pull request, as the host remembers it."""

    pull: Pull
    commit: str
    fork: bool
    is_open: bool = True
    created_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())


class StandInRepo(HostedRepo):
    hook_name = "pre-receive"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.opened, self._scripted = [], []
        self.calls = []
        """The calls about pull requests so far, as (method, time)."""
        self.renamed = False
        """Git goes on working at the old name, while the API redirects."""

    def answer_next(self, method, status, message="", headers=None, *, after_success=False):
        answer = as_json(status, {"message": message}, (headers or {}).items())
        self._scripted.append((method, after_success, answer))

    def pulls(self):
        return [one.pull for one in self.opened if not one.fork]

    def open(self, branch, *, fork=False, base="main", title="by hand", body=None, draft=False):
        """With `fork`, from another repository of the same owner, which a filter by branch also matches."""
        number = len(self.opened) + 1
        pull = Pull(number, f"{self.host.url}/{self.name}/pull/{number}", branch, base, title, body, draft)
        self.opened.append(Opened(pull, self.branches().get(branch, "1" * 40), fork))
        return number

    def close(self, number):
        self.opened[number - 1].is_open = False

    def open_numbers(self):
        return [one.pull.number for one in self.opened if one.is_open]

    def amend(self, number, body, closing):
        """The one change that the product asks for."""
        if json.loads(body) != closing:
            return as_json(400, {"message": "Unknown change"})
        self.close(number)
        return as_json(200, self.describe(self.opened[number - 1]))

    def merge_and_delete(self, number):
        self.close(number)
        branch = self.opened[number - 1].pull.branch
        self.git("update-ref", "refs/heads/main", branch)
        self.git("branch", "--delete", branch)

    def call(self, method, url, query, body):
        if body != b"{}":  # only a test of the token
            self.calls.append((method, time.time()))
        scripted = next((entry for entry in self._scripted if entry[0] == method), None)
        if scripted is None or scripted[1]:
            answer = self._list(url, query) if method == "GET" else self.create(**json.loads(body))
        if scripted:
            self._scripted.remove(scripted)
            return scripted[2]
        return answer

    def is_proposed(self, branch, base):
        ends = (one.pull[2:4] for one in self.opened if one.is_open and not one.fork)
        return (branch, base) in ends

    def _list(self, url, query):
        found = [self.describe(one) for one in self.opened[::-1] if self.matches(one, query)]
        page = int(query.get("page", 1))
        link = f'<{url}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        more = [("Link", link)] if len(found) > page * _PAGE else []
        return as_json(200, found[(page - 1) * _PAGE : page * _PAGE], more)


class StandIn(LoopbackServer):
    owner = "acme"

    def __init__(self, home, tls):
        super().__init__(tls)
        self._home, self.repos, self.lock = home, {}, threading.Lock()
        self.token, self.reader_token, self.git_token = (f"tok_{secrets.token_hex(18)}" for _ in range(3))
        """`git_token` may push, and may not open pull requests."""
        self.git_users = set()
        """The user names that came with a token."""

    @classmethod
    @contextmanager
    def running(cls, tls=None):
        with tempfile.TemporaryDirectory(prefix="host-") as folder, cls(Path(folder), tls) as host:
            yield host

    def create(self, files):
        name = f"{self.owner}/{secrets.token_hex(6)}"
        repo = self.repos[name] = self.repo_class(self, name, self._home / f"{name}.git")
        with local_repo(files) as clone:
            git(self._home, "clone", "--quiet", "--bare", clone, repo.path)
        repo.git("config", "receive.fsckObjects", "true")
        repo.git("config", "uploadpack.allowFilter", "true")
        return repo

    def knows(self, token):
        return token in (self.token, self.reader_token, self.git_token)

    def answer_git(self, request, name, rest, query):
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        user, _, token = base64.b64decode(encoded if scheme == "Basic" else "").decode().partition(":")
        if not self.knows(token):
            return as_json(401, {"message": "Bad credentials"}, [("WWW-Authenticate", 'Basic realm="Git"')])
        self.git_users.add(user)
        if "git-receive-pack" in request.path and token == self.reader_token:
            return as_json(403, {"message": "Write access to repository not granted."})
        return self._serve_git(request, f"/{name}.git{rest}", query)

    def _serve_git(self, request, path, query):
        body = gzip.decompress(request.body) if request.headers["Content-Encoding"] else request.body
        environment = ISOLATED_ENVIRONMENT | {
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self._home), "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "acme", "REQUEST_METHOD": request.command, "PATH_INFO": path,
            "QUERY_STRING": query, "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }  # fmt: skip
        done = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200").split()[0]), headers.items(), content
