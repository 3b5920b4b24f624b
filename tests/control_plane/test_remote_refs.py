from checkfu_mount.control_plane.processes.remote_refs import RemoteRefs
from tests.support.repos import git


def test_every_ref_that_git_lists_is_read_whatever_spaces_its_name_holds(small_repo):
    odd = "no\u00a0break\u2028"
    git(small_repo, "checkout", "--quiet", "-B", odd)
    git(small_repo, "tag", "--annotate", "--message", "One", f"v{odd}1")
    commit, tag = git(small_repo, "rev-parse", "HEAD", f"v{odd}1").split()
    refs = RemoteRefs.parse(git(small_repo, "ls-remote", "--symref", "."))
    branches = dict.fromkeys(["HEAD", "refs/heads/main", f"refs/heads/{odd}"], commit)
    assert refs.ids == branches | {f"refs/tags/v{odd}1": tag}
    assert refs.peeled == {f"refs/tags/v{odd}1": commit}
    assert refs.targets == {"HEAD": f"refs/heads/{odd}"}
