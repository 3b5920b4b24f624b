"""What is found out before the work, what a retry may change, and what each further host does its own way."""

import pytest

from checkfu_mount.client.control_plane import ControlPlane
from checkfu_mount.control_plane.writeback.providers.host import Deferred
from checkfu_mount.wire.errors import Code
from checkfu_mount.wire.identity import KeyCreate
from checkfu_mount.wire.resources import PullRequestPolicy
from checkfu_mount.wire.settlement import Outcome, Retry
from tests.control_plane.writeback.rig import add, assert_truthful, refusal
from tests.support.lossy_proxy import OPEN, PUSH

EDIT = add(b"notes.txt")
stand_ins = pytest.mark.parametrize("host", ["github", "gitlab"], indirect=True)
github = pytest.mark.parametrize("host", ["github"], indirect=True)


async def test_a_base_that_does_not_exist_is_refused_when_binding(rig, hosted):
    binding = rig.bind(hosted.bound.tree, PullRequestPolicy(base="missing"))
    assert "no branch 'missing'" in await refusal(Code.BAD_SOURCE, binding)


@stand_ins
async def test_a_renamed_repository_is_refused_when_binding(rig, hosted):
    hosted.repo.renamed = True
    assert "renamed" in await refusal(Code.FORBIDDEN, rig.bind(hosted.bound.tree))


@stand_ins
async def test_a_token_for_git_alone_is_refused_when_binding(rig, host, clone):
    repo = host.create(clone)
    tree = await rig.publish(repo.name, host.url, host.provider, host.git_token)
    said = await refusal(Code.FORBIDDEN, rig.bind(tree))
    assert ("cannot open a pull request" in said, "access token" in said, repo.pulls()) == (True, True, [])


@pytest.mark.parametrize("credential", ["another Run", "API key"])
async def test_a_retry_can_change_the_title_draft_and_base(rig, hosted, clone, credential):
    _, repo, proxy = hosted
    repo.push(clone, "main:refs/heads/release", "main:refs/heads/next")
    bound = await rig.bind(hosted.bound.tree, PullRequestPolicy(base="release"))
    repo.push(clone, ":refs/heads/release")
    failed = await bound.settle(EDIT, title="Old", body="Kept")
    assert (failed.outcome, failed.branch) == (Outcome.FAILED, bound.branch)
    await rig.plane.revoke(bound.key.id)
    if credential == "API key":
        retry = rig.plane.retry
    else:
        await bound.admit()
        retry = bound.mount.retry
    runs = [run.id async for run in rig.plane.runs(session=bound.session_id)]
    await refusal(Code.BAD_SOURCE, retry(bound.id, Retry(base="missing")))
    assert [run.id async for run in rig.plane.runs(session=bound.session_id)] == runs
    await retry(bound.id, Retry(title="New\ntitle", draft=True, base="next"))
    receipt = await bound.reaches(Outcome.PULL_REQUEST_OPENED)
    assert [pull[2:] for pull in repo.pulls()] == [(bound.branch, "next", "New title", "Kept", True)]
    assert (receipt.commit, proxy.count(PUSH)) == (failed.commit, 1)


@github
async def test_a_key_that_could_not_admit_a_run_cannot_retry(rig, hosted):
    bound, repo, proxy = hosted
    repo.answer_next("POST", 403, "not now")
    assert (await bound.settle(EDIT)).outcome is Outcome.FAILED
    stranger = await rig.plane.create_principal("stranger")
    key = await rig.plane.create_key(KeyCreate(principal_id=stranger.id))
    await refusal(Code.FORBIDDEN, rig.client(ControlPlane, key.secret).retry(bound.id, Retry()))
    assert proxy.count(OPEN) == 1


async def test_a_long_refusal_arrives_whole_without_progress_or_the_token(host, hosted):
    bound, repo, _ = hosted
    lines = [f"  rule {number} was broken, in config/secrets-{number}.env" for number in range(40)]
    lines.append("To allow it: https://example.invalid/unblock")
    progress = "Resolving deltas:  50% (1/2)\rResolving deltas: 100% (2/2), done."
    repo.reject_pushes("\n".join([progress, f"push protection for {host.token}", *lines]))
    detail = (await bound.settle(EDIT)).detail
    assert "\n".join(["push protection for ***", *lines]) in detail
    assert "Resolving" not in detail


@github
async def test_a_refusal_for_want_of_the_workflow_scope_is_explained(hosted):
    bound, repo, _ = hosted
    repo.reject_pushes("refusing to allow a token to update workflow `ci.yml` without `workflow` scope")
    assert "even if the change touches none" in (await bound.settle(EDIT)).detail


def test_a_limit_that_names_no_time_is_waited_for_twice_as_long_each_time():
    assert [Deferred("", 60, doubles=True).pause(attempts) for attempts in (0, 1, 2, 9)] == [
        60,
        120,
        240,
        3600,
    ]
    assert Deferred("", 60).pause(2) == 60


@github
async def test_null_in_a_listing_is_passed_over(hosted):
    bound, repo, _ = hosted
    repo.open(bound.branch, fork=True)
    describe = repo.describe
    repo.describe = lambda one: None if one.fork else describe(one)
    assert_truthful(await bound.settle(EDIT), repo, Outcome.PULL_REQUEST_OPENED)


@pytest.mark.parametrize("host", ["gitlab"], indirect=True)
async def test_on_gitlab_a_body_is_never_a_quick_action_and_a_draft_title_fits(hosted):
    bound, repo, _ = hosted
    receipt = await bound.settle(EDIT, title="t" * 256, body="Done.\r\n\r\n/merge\r\n\r/merge", draft=True)
    assert_truthful(receipt, repo, Outcome.PULL_REQUEST_OPENED)
    assert repo.pulls()[0][4:] == ("t" * 248, "Done.\n\n\\/merge\n\\/merge", True)


@github
async def test_bitbucket_is_given_its_own_user_name_and_a_branch_alone(rig, host, clone):
    repo = host.create(clone)
    host.git_users.clear()
    bound = await rig.bind(await rig.publish(repo.name, host.url, "bitbucket", host.token))
    assert_truthful(await bound.settle(EDIT), repo, Outcome.BRANCH_PUSHED)
    assert host.git_users == {"x-token-auth"}
