"""A stand-in for GitHub Enterprise on loopback, written from GitHub's documented behaviour.

Git itself serves the repositories. It has the shape of `gitea.running_gitea`, and besides,
`repo.answer_next(...)` makes it give a rate limit, or an error after the work is done.
"""

import base64
import gzip
import json
import os
import re
import secrets
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from checkfu_mount.core.git import ISOLATED_ENVIRONMENT

from .gitea import HostedRepo, Pull, local_repo
from .lossy_proxy import LoopbackServer
from .repos import git

# Smaller than GitHub's 100, so that a few pull requests need several pages.
_PAGE = 2


def _json(status, body, headers=()):
    return status, [("Content-Type", "application/json"), *headers], json.dumps(body).encode()


def _invalid(**error):
    return _json(422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]})


class GitHubRepo(HostedRepo):
    hook_name = "pre-receive"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._pulls, self._scripted = [], []
        self.calls = []
        """The API calls so far, as (method, time)."""

    def answer_next(self, method, status, message="", headers=None, *, after_success=False):
        answer = _json(status, {"message": message}, (headers or {}).items())
        self._scripted.append((method, after_success, answer))

    def pulls(self):
        fields = ("title", "body", "draft")
        return [
            Pull(
                one["number"], one["html_url"], one["head"]["ref"], one["base"]["ref"], *map(one.get, fields)
            )
            for one in self._pulls
            if one["head"]["repo"] == one["base"]["repo"]
        ]

    def open(self, branch, *, fork=False, base="main", title="by hand", body=None, draft=False):
        """With `fork`, from another repository of the same owner, which the `head` filter also matches."""
        number = len(self._pulls) + 1
        tips = self.branches()
        self._pulls.append({
            "number": number, "state": "open", "title": title, "body": body, "draft": draft,
            "html_url": f"{self.host.url}/{self.name}/pull/{number}",
            "created_at": datetime.now(UTC).isoformat(),
            "head": {"ref": branch, "sha": tips.get(branch, "1" * 40), "repo": {"id": 2 if fork else 1}},
            "base": {"ref": base, "sha": self.git("rev-parse", base), "repo": {"id": 1}},
        })  # fmt: skip
        return number

    def close(self, number):
        self._pulls[number - 1]["state"] = "closed"

    def merge_and_delete(self, number):
        self.close(number)
        branch = self._pulls[number - 1]["head"]["ref"]
        self.git("update-ref", "refs/heads/main", branch)
        self.git("branch", "--delete", branch)

    def call(self, method, url, query, body):
        self.calls.append((method, time.time()))
        scripted = next((entry for entry in self._scripted if entry[0] == method), None)
        if scripted is None or scripted[1]:
            answer = self._list(url, query) if method == "GET" else self._create(**json.loads(body))
        if scripted:
            self._scripted.remove(scripted)
            return scripted[2]
        return answer

    def _list(self, url, query):
        pulls = [one for one in self._pulls[::-1] if query.get("state", "open") in ("all", one["state"])]
        owner, colon, branch = query.get("head", "").partition(":")
        if colon:
            pulls = [one for one in pulls if (owner, branch) == ("acme", one["head"]["ref"])]
        page = int(query.get("page", 1))
        link = f'<{url}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        more = [("Link", link)] if len(pulls) > page * _PAGE else []
        return _json(200, pulls[(page - 1) * _PAGE : page * _PAGE], more)

    def _create(self, head, base, title, body=None, draft=False):
        for field, branch in (("head", head), ("base", base)):
            if branch not in ("main", *self.branches()):
                return _invalid(field=field, code="invalid")
        if len(title) > 256 or len(body or "") > 65_536:
            return _invalid(code="custom", message="title or body is too long")
        own = {pull.number for pull in self.pulls() if (pull.branch, pull.base) == (head, base)}
        if any(self._pulls[number - 1]["state"] == "open" for number in own):
            return _invalid(code="custom", message=f"A pull request already exists for acme:{head}.")
        if not self.git("rev-list", f"{base}..{head}"):
            return _invalid(code="custom", message=f"No commits between {base} and {head}")
        return _json(201, self._pulls[self.open(head, base=base, title=title, body=body, draft=draft) - 1])


class GitHub(LoopbackServer):
    provider = "github"

    def __init__(self, home, tls):
        super().__init__(tls)
        self._home, self._repos, self._lock = home, {}, threading.Lock()
        self.token, self.reader_token = f"ghp_{secrets.token_hex(18)}", f"ghp_{secrets.token_hex(18)}"

    def create(self, files):
        name = f"acme/{secrets.token_hex(6)}"
        repo = self._repos[name] = GitHubRepo(self, name, self._home / f"{name}.git")
        with local_repo(files) as clone:
            git(self._home, "clone", "--quiet", "--bare", clone, repo.path)
        repo.git("config", "receive.fsckObjects", "true")
        return repo

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path == "/api/v3/meta":
            return _json(200, {"verifiable_password_authentication": True, "installed_version": "3.14.0"})
        route = re.fullmatch(r"(/api/v3/repos)?/(acme/\w+)(?:\.git)?(/.*)", url.path)
        if not route or route[2] not in self._repos:
            return _json(404, {"message": "Not Found"})
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if not route[1]:
            token = base64.b64decode(token).decode().partition(":")[2] if scheme == "Basic" else None
        if token not in (self.token, self.reader_token):
            return _json(401, {"message": "Bad credentials"}, [("WWW-Authenticate", 'Basic realm="GitHub"')])
        writes = request.command == "POST" if route[1] else "git-receive-pack" in request.path
        if writes and token != self.token:
            return _json(403, {"message": "Write access to repository not granted."})
        if not route[1]:
            return self._serve_git(request, f"/{route[2]}.git{route[3]}", url.query)
        if not request.headers["User-Agent"]:
            return _json(403, {"message": "A User-Agent header is required"})
        if request.headers["X-GitHub-Api-Version"] != "2022-11-28" or route[3] != "/pulls":
            return _json(400, {"message": "Unsupported API version or route"})
        with self._lock:
            query = dict(parse_qsl(url.query))
            return self._repos[route[2]].call(request.command, self.url + url.path, query, request.body)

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


@contextmanager
def running_github(tls=None):
    with tempfile.TemporaryDirectory(prefix="github-") as folder, GitHub(Path(folder), tls) as github:
        yield github
