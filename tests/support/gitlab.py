"""A stand-in for GitLab on loopback, written from GitLab's documented behaviour."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from .stand_in import StandIn, StandInRepo, as_json


class GitLabRepo(StandInRepo):
    def describe(self, one):
        return {
            "id": 9000 + one.pull.number, "iid": one.pull.number, "web_url": one.pull.url,
            "created_at": one.created_at, "sha": one.commit,
            "title": "Draft: " * one.pull.draft + one.pull.title,
            "state": "opened" if one.is_open else "closed",
            "source_branch": one.pull.branch, "target_branch": one.pull.base,
            "source_project_id": 2 if one.fork else 1, "target_project_id": 1,
        }  # fmt: skip

    def matches(self, one, query):
        from_there = query.get("source_branch", one.pull.branch) == one.pull.branch
        return from_there and query.get("state", "all") in ("all", "opened" if one.is_open else "closed")

    def create(self, source_branch=None, target_branch=None, title=None, description=""):
        if None in (source_branch, target_branch, title):
            return as_json(400, {"error": "title is missing, source_branch is missing"})
        if target_branch not in ("main", *self.branches()):
            return as_json(400, {"message": {"target_branch": ["does not exist"]}})
        if len(title) > 255:
            return as_json(400, {"message": {"title": ["is too long (maximum is 255 characters)"]}})
        if self.is_proposed(source_branch, target_branch):
            return as_json(409, {"message": ["Another open merge request already exists for this branch"]})
        plain = title.removeprefix("Draft: ")
        number = self.open(
            source_branch, base=target_branch, title=plain, body=description, draft=plain != title
        )
        # A quick action.
        if re.search(r"^/merge$", description.replace("\r", ""), re.M):
            self.merge_and_delete(number)
        return as_json(201, self.describe(self.opened[-1]))


class GitLab(StandIn):
    provider, repo_class, owner = "gitlab", GitLabRepo, "acme/tools"

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path.startswith("/api/v4/"):
            return self._answer_api(request, url)
        route = re.fullmatch(r"/(acme/tools/\w+)(\.git)?(/.*)", url.path)
        if not route or route[1] not in self.repos:
            return 302, [("Location", f"{self.url}/users/sign_in")], b""
        if not route[2]:
            return 301, [("Location", f"{self.url}/{route[1]}.git{route[3]}?{url.query}")], b""
        return self.answer_git(request, route[1], route[3], url.query)

    def _answer_api(self, request, url):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self.knows(token):
            return as_json(401, {"message": "401 Unauthorized"})
        # A project's path must be one segment, with its slashes encoded.
        route = re.fullmatch(r"/api/v4/projects/([^/]+)(/merge_requests(?:/(\d+))?|)", url.path)
        if not route or not (repo := self.repos.get(unquote(route[1]))):
            return as_json(404, {"message": "404 Project Not Found"})
        if repo.renamed:
            return as_json(301, {}, [("Location", f"{self.url}/api/v4/projects/1")])
        if not route[2]:
            return as_json(200, {"id": 1, "path_with_namespace": repo.name})
        if route[3] and request.command == "PUT":
            return repo.amend(int(route[3]), request.body, {"state_event": "close"})
        if request.command == "POST" and token != self.token:
            why = "The request requires higher privileges than provided by the access token."
            return as_json(403, {"error": "insufficient_scope", "error_description": why})
        with self.lock:
            return repo.call(request.command, self.url + url.path, dict(parse_qsl(url.query)), request.body)


running_gitlab = GitLab.running
