"""The resources that an API key administers: Files, trees, Sessions, bindings and Runs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from ..core import limits
from ..core.policy import CI_DEFINITIONS
from .base import Model, Request
from .identity import Provider
from .mount import Access, RunBinding
from .repository import GitSettings, WorkingTree
from .settlement import PullRequestText, Receipt

Retention = Annotated[float, Field(gt=0, le=100 * 365 * 86400, description="Seconds until it is erased.")]
Patterns = Annotated[list[Annotated[str, Field(min_length=1, max_length=1024)]], Field(max_length=256)]


class File(Model):
    id: str
    name: str
    size: int
    digest: str = Field(description="`sha256:` and the content's digest in hex.")
    mime_type: str
    downloadable: bool
    session_id: str | None = None
    created_at: datetime
    expires_at: datetime | None = None


class UploadedFile(Request):
    path: str
    content_base64: str = ""
    kind: Literal["file", "executable", "symlink", "folder"] = Field(
        default="file", description="A symlink's content is its target. Only empty folders need an entry."
    )
    path_escaped: bool = Field(default=False, description=r"Read `\\` and `\xNN` in `path` as escapes.")


Uploads = Annotated[list[UploadedFile], Field(max_length=limits.UPLOAD_FILES)]


class UploadSource(Request):
    kind: Literal["upload"] = "upload"


class GitSource(Request):
    kind: Literal["git"] = "git"
    provider: Provider
    repository: str = Field(
        max_length=4096, description="`owner/name` on the Connection's host, a URL there, or a local path."
    )
    connection_id: str
    ref: str | None = Field(default=None, description="A branch, tag or commit. Default: the default branch.")
    working_tree: WorkingTree | None = Field(default=None, description="This project's own.")


Source = Annotated[UploadSource | GitSource, Field(discriminator="kind")]


class FileTreeCreate(Request):
    name: str = Field(min_length=1, max_length=256)
    source: Source
    acted_as: str | None = None
    files: Uploads | None = None
    retention_seconds: Retention | None = None
    reuse: bool = Field(
        default=False,
        description="If a Git tree of this name and source exists, refresh and return that one.",
    )
    more_objects: str | None = Field(
        default=None,
        pattern=r"^/[^\x00]*$",
        description="An object folder with what a local partial clone lacks.",
    )


class RevisionCreate(Request):
    """New `files` for an uploaded tree, or a refresh of a Git tree."""

    files: Uploads | None = None
    ref: str | None = None
    acted_as: str | None = None
    retention_seconds: Retention | None = None


class TreeVersion(Model):
    version: int
    files: int
    size: int
    commit: str | None = None
    ref: str | None = None
    created_at: datetime
    expires_at: datetime | None = None


class FileTree(Model):
    id: str
    name: str
    source: Source
    versions: list[TreeVersion] = Field(description="Those within retention, oldest first.")
    reused: bool = Field(default=False, description="In reply to creating one: was it there already?")


class Latest(Request):
    kind: Literal["latest"] = "latest"


class Pinned(Request):
    kind: Literal["pinned"] = "pinned"
    version: int = Field(ge=1, lt=2**31)


class PublishedRef(Request):
    kind: Literal["ref"] = "ref"
    ref: str


class PullRequestPolicy(PullRequestText):
    kind: Literal["pull_request"] = "pull_request"
    branch_prefix: str = Field(default="checkfu/", max_length=100)
    base: str | None = Field(default=None, description="The branch to merge into. Default: the one mounted.")
    protected_paths: Patterns = Field(default=list(CI_DEFINITIONS))
    update: bool = Field(default=False, description="Fast-forward the mounted branch, and make no new one.")


class FileBindingCreate(Request):
    kind: Literal["file"] = "file"
    file_id: str
    mount_path: str
    access: Literal["read_only"] = "read_only"
    leased: bool = False


class TreeBindingCreate(Request):
    kind: Literal["file_tree"] = "file_tree"
    file_tree_id: str
    mount_path: str
    access: Access = "read_only"
    version_policy: Annotated[Latest | Pinned | PublishedRef, Field(discriminator="kind")] = Field(
        default_factory=Latest
    )
    writeback: PullRequestPolicy | None = None
    hide: Patterns = []
    history: bool = Field(default=False, description="Show Git history and tags. Never together with `hide`.")
    git_settings: GitSettings = Field(default_factory=GitSettings)
    leased: bool = False
    kernel_overlay: bool = False


class OutputsBindingCreate(Request):
    kind: Literal["outputs"] = "outputs"
    mount_path: str = "/mnt/session/outputs"


BindingCreate = Annotated[
    FileBindingCreate | TreeBindingCreate | OutputsBindingCreate, Field(discriminator="kind")
]


class Binding(Model):
    id: str
    kind: Literal["file", "file_tree", "outputs"]
    mount_path: str
    access: Access
    file_id: str | None = None
    file_tree_id: str | None = None
    receipt: Receipt | None = None


class SessionCreate(Request):
    acted_as: str | None = None
    zero_retention: bool = False
    retention_seconds: Retention | None = None
    forked_from: str | None = Field(
        default=None,
        description="A Session whose work this one starts from. It acts as the same Principal, expires no "
        "later, and is revoked or erased with it.",
    )
    same_bindings: bool = Field(
        default=False, description="Attach what `forked_from` has, at the versions that it last had."
    )


class Session(Model):
    id: str
    status: Literal["open", "settling", "settled", "revoked", "erased"]
    acted_as: str | None = None
    zero_retention: bool = False
    bindings: list[Binding] = []


class Run(Model):
    run_id: str
    session_id: str
    api_key_id: str
    bindings: list[RunBinding]
    checks: int = Field(default=0, description="Checks answered for this Run.")


class AdmittedRun(Run):
    mount_token: str = Field(repr=False)


class RevocationCreate(Request):
    id: str = Field(description="A key, Connection, Principal, permission, delegation or Session.")


class MountRef(Model):
    mount_id: str
    run_id: str
    session_id: str


class Withdrawal(Model):
    """The reply to a revocation or an erasure, sent once the barrier has been passed."""

    id: str
    confirmed: list[MountRef] = []
    unconfirmed: list[MountRef] = []
