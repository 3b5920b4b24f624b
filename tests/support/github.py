"""A stand-in for GitHub Enterprise on loopback, written from GitHub's documented behaviour."""

import re
from urllib.parse import parse_qsl, urlsplit

from .stand_in import StandIn, StandInRepo, as_json


def _invalid(**error):
    return as_json(422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]})


class GitHubRepo(StandInRepo):
    def describe(self, one):
        return {
            "number": one.pull.number, "html_url": one.pull.url, "created_at": one.created_at,
            "title": one.pull.title, "state": "open" if one.is_open else "closed",
            "head": {"ref": one.pull.branch, "sha": one.commit, "repo": {"id": 2 if one.fork else 1}},
            "base": {"ref": one.pull.base, "repo": {"id": 1}},
        }  # fmt: skip

    def matches(self, one, query):
        owner, colon, branch = query.get("head", "").partition(":")
        from_there = not colon or (owner, branch) == ("acme", one.pull.branch)
        return from_there and query.get("state", "open") in ("all", "open" if one.is_open else "closed")

    def create(self, head=None, base=None, title=None, body=None, draft=False):
        if None in (head, base):
            return as_json(422, {"message": 'Invalid request.\n\n"base", "head" weren\'t supplied.'})
        for field, branch in (("head", head), ("base", base)):
            if branch not in ("main", *self.branches()):
                return _invalid(field=field, code="invalid")
        if len(title) > 256 or len(body or "") > 65_536:
            return _invalid(code="custom", message="title or body is too long")
        if self.is_proposed(head, base):
            return _invalid(code="custom", message=f"A pull request already exists for acme:{head}.")
        if not self.git("rev-list", f"{base}..{head}"):
            return _invalid(code="custom", message=f"No commits between {base} and {head}")
        self.open(head, base=base, title=title, body=body, draft=draft)
        return as_json(201, self.describe(self.opened[-1]))


class GitHub(StandIn):
    provider, repo_class = "github", GitHubRepo

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path == "/api/v3/meta":
            return as_json(200, {"verifiable_password_authentication": True, "installed_version": "3.14.0"})
        route = re.fullmatch(r"(/api/v3/repos)?/(acme/\w+)(?:\.git)?(/.*|)", url.path)
        if not route or route[2] not in self.repos:
            return as_json(404, {"message": "Not Found"})
        if not route[1]:
            return self.answer_git(request, route[2], route[3], url.query)
        repo, token = self.repos[route[2]], request.headers.get("Authorization", "").partition(" ")[2]
        if not self.knows(token):
            return as_json(401, {"message": "Bad credentials"})
        if not request.headers["User-Agent"]:
            return as_json(403, {"message": "A User-Agent header is required"})
        if request.command == "PATCH" and (pull := re.fullmatch(r"/pulls/(\d+)", route[3])):
            return repo.amend(int(pull[1]), request.body, {"state": "closed"})
        if request.headers["X-GitHub-Api-Version"] != "2022-11-28" or route[3] not in ("", "/pulls"):
            return as_json(400, {"message": "Unsupported API version or route"})
        if repo.renamed:
            status = 301 if request.command == "GET" else 307
            return as_json(status, {"message": "Moved"}, [("Location", f"{self.url}/api/v3/repositories/1")])
        if not route[3]:
            return as_json(200, {"id": 1, "full_name": repo.name})
        if request.command == "POST" and token != self.token:
            return as_json(403, {"message": "Resource not accessible by personal access token"})
        with self.lock:
            return repo.call(request.command, self.url + url.path, dict(parse_qsl(url.query)), request.body)


running_github = GitHub.running
