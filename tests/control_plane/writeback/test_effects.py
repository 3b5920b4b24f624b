"""Every way to lose a message, on a real Gitea and on the stand-ins for GitHub and GitLab.

Each case ends in `assert_truthful`: at most one branch and one pull request, as the receipt says.
"""

import pytest
import trio

from checkfu_mount.wire.errors import Code
from checkfu_mount.wire.settlement import Outcome, Retry
from tests.control_plane.writeback.rig import add, assert_truthful, refusal
from tests.support.lossy_proxy import FIND, OPEN, PUSH, REFS
from tests.support.repos import commit, git
from tests.support.world import eventually

EDIT = add(b"notes.txt")


def effects(*patterns):
    names = {REFS: "refs", PUSH: "push", FIND: "find", OPEN: "open"}
    return pytest.mark.parametrize("step", patterns, ids=names.get)


async def hold(hosted, step, message, lose=None):
    """Start a settlement, and return once `message` of `step` is held up in the proxy."""
    fault = hosted.proxy.on(step, hold=message, lose=lose)
    await hosted.bound.claim(EDIT)
    assert await trio.to_thread.run_sync(fault.reached.wait, 60)
    return fault


async def test_settles_at_once_open_one_pull_request_on_the_exact_base(host, hosted, clone):
    bound, repo, proxy = hosted
    base = git(clone, "rev-parse", "HEAD")
    repo.push(clone, f"{commit(clone, {'later': 'work'})}:main")
    text = {"title": 'Say "{hi}" — %s', "body": "Line\n\n$(id) <b>", "draft": True}
    receipts = []

    async def settle():
        receipts.append(await bound.settle(EDIT, **text))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(settle)
    assert receipts == [await bound.retry()] * 3
    assert_truthful(receipts[0], repo, Outcome.PULL_REQUEST_OPENED)
    assert repo.pulls()[0][3:] == ("main", *text.values())
    assert repo.git("rev-parse", f"{bound.branch}^") == base
    assert host.token not in repo.git("cat-file", "commit", bound.branch)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)
    assert max(len(body) for _, body in proxy.requests) < 2000, "more than the new objects was sent"


@pytest.mark.parametrize("message", ["request", "response"])
async def test_lost_reads_are_simply_asked_again(hosted, message):
    bound, repo, proxy = hosted
    proxy.on(REFS, lose=message)
    pushed = await hold(hosted, PUSH, "response")
    proxy.on(FIND, lose=message)
    pushed.release.set()
    assert_truthful(await bound.receipt(), repo, Outcome.PULL_REQUEST_OPENED)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)


async def test_lost_responses_are_reconciled_and_nothing_is_sent_again(hosted):
    bound, repo, proxy = hosted
    proxy.on(PUSH, lose="response")
    proxy.on(OPEN, lose="response")
    assert_truthful(await bound.settle(EDIT), repo, Outcome.PULL_REQUEST_OPENED)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)


@effects(PUSH, OPEN)
@pytest.mark.parametrize("killed", [False, True])
async def test_a_lost_request_is_uncertain_until_a_person_says_retry(rig, hosted, step, killed):
    bound, repo, proxy = hosted
    fault = await hold(hosted, step, "request", lose="request")
    if killed:
        rig.restart()
    fault.release.set()
    receipt = await bound.receipt()
    assert_truthful(receipt, repo, Outcome.UNCERTAIN)
    looks = proxy.count(FIND)
    while proxy.count(FIND) == looks:
        await trio.sleep(0.05)
    assert await bound.settle(EDIT) == receipt
    assert proxy.count(step) == 1
    assert b"+new" in await bound.patch()
    assert_truthful(await bound.retry(), repo, Outcome.PULL_REQUEST_OPENED)


@effects(PUSH, OPEN)
async def test_a_request_that_arrives_late_is_found_across_restarts(rig, hosted, step):
    bound, repo, proxy = hosted
    fault = await hold(hosted, step, "request")
    rig.restart()
    assert (await bound.receipt()).outcome is Outcome.UNCERTAIN
    rig.restart()
    fault.release.set()
    assert_truthful(await bound.reaches(Outcome.PULL_REQUEST_OPENED), repo, Outcome.PULL_REQUEST_OPENED)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)


async def test_when_a_lost_request_and_its_retry_both_land_only_the_first_stays_open(rig, hosted, clone):
    bound, repo, proxy = hosted
    repo.push(clone, "main:refs/heads/other")
    first = await hold(hosted, OPEN, "request")
    rig.restart()
    assert (await bound.receipt()).outcome is Outcome.UNCERTAIN
    second = proxy.on(OPEN, hold="request")
    # A host itself refuses a second one for the same base.
    await bound.mount.retry(bound.id, Retry(base="other", draft=True))
    assert await trio.to_thread.run_sync(second.reached.wait, 60)
    first.release.set()
    await trio.to_thread.run_sync(eventually, repo.open_numbers)
    second.release.set()
    receipt = await bound.reaches(Outcome.PULL_REQUEST_OPENED)
    assert (receipt.pull_request_number, repo.open_numbers(), len(repo.pulls())) == (1, [1], 2)


async def test_a_server_killed_at_each_step_in_turn_finishes_by_itself(rig, hosted):
    bound, repo, proxy = hosted
    fault = await hold(hosted, REFS, "response")
    for step in (FIND, PUSH, FIND, OPEN, FIND, None):
        rig.server.kill()
        fault = step and proxy.on(step, hold="response")
        rig.server.start()
        assert not step or await trio.to_thread.run_sync(fault.reached.wait, 60)
    assert_truthful(await bound.receipt(), repo, Outcome.PULL_REQUEST_OPENED)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)


@pytest.mark.parametrize("fate", ["close", "merge_and_delete"])
async def test_a_pull_request_that_is_over_before_the_retry_is_not_opened_again(hosted, clone, fate):
    bound, repo, proxy = hosted
    fault = await hold(hosted, OPEN, "response", lose="response")
    blind = proxy.on(FIND, lose="request", times=1000)
    fault.release.set()
    assert (await bound.receipt()).outcome is Outcome.UNCERTAIN
    getattr(repo, fate)(1)
    # Newer ones push it off the first page.
    repo.push(clone, *(f"{commit(clone, {'x': name})}:refs/heads/{name}" for name in "yz"))
    for name in "yz":
        repo.open(name)
    blind.times = 0
    receipt = await bound.retry()
    assert (receipt.outcome, receipt.pull_request_number) == (Outcome.PULL_REQUEST_OPENED, 1)
    assert (proxy.count(PUSH), proxy.count(OPEN)) == (1, 1)


async def test_a_branch_merged_by_hand_and_deleted_is_not_pushed_again(hosted):
    bound, repo, proxy = hosted
    fault = await hold(hosted, PUSH, "response", lose="response")
    repo.merge_and_delete(repo.open(bound.branch))
    fault.release.set()
    assert (await bound.receipt()).pull_request_number == 1
    assert (proxy.count(PUSH), proxy.count(OPEN), repo.branches()) == (1, 0, {})


@pytest.mark.parametrize(
    ("step", "lose", "outcome"),
    [(REFS, None, Outcome.FAILED), (PUSH, None, Outcome.FAILED), (PUSH, "response", Outcome.UNCERTAIN)],
    ids=["before", "in a race", "in a race, unanswered"],
)
async def test_a_branch_name_that_somebody_else_took_is_left_alone(hosted, clone, step, lose, outcome):
    bound, repo, _ = hosted
    fault = await hold(hosted, step, "request", lose)
    # At the base, from which an ordinary push would fast-forward it.
    repo.push(clone, f"main:refs/heads/{bound.branch}")
    fault.release.set()
    assert (await bound.receipt()).outcome is outcome
    receipt = await bound.retry()
    assert (receipt.outcome, receipt.branch) == (outcome, None)
    assert "is taken" in receipt.detail
    assert (repo.branches(), repo.pulls()) == ({bound.branch: git(clone, "rev-parse", "main")}, [])


async def test_a_push_that_a_hook_rejects_fails_and_can_be_retried(host, hosted):
    bound, repo, _ = hosted
    hook = repo.reject_pushes(f"frozen for {host.token}\033[2J")
    receipt = await bound.settle(EDIT)
    assert_truthful(receipt, repo, Outcome.FAILED)
    assert r"frozen for ***\x1b[2J" in receipt.detail
    assert b"+new" in await bound.patch()
    hook.unlink()
    assert await bound.settle(EDIT) == receipt
    assert_truthful(await bound.retry(), repo, Outcome.PULL_REQUEST_OPENED)


async def test_revoking_the_connection_after_the_push_stops_the_pull_request(rig, hosted):
    bound, repo, proxy = hosted
    fault = await hold(hosted, PUSH, "response")
    await rig.plane.revoke(bound.tree.source.connection_id)
    asked = len(proxy.requests)
    fault.release.set()
    receipt = await bound.receipt()
    assert_truthful(receipt, repo, Outcome.FAILED)
    assert receipt.branch
    assert "Connection to its Git host was revoked" in receipt.detail
    await refusal(Code.FORBIDDEN, bound.retry())
    assert len(proxy.requests) == asked


async def test_a_key_revoked_at_the_last_moment_stops_the_effect_and_its_successor_finishes(rig, hosted):
    bound, repo, proxy = hosted
    pushed = await hold(hosted, PUSH, "response")
    last_look = proxy.on(FIND, hold="response")
    pushed.release.set()
    assert await trio.to_thread.run_sync(last_look.reached.wait, 60)
    await rig.plane.revoke(bound.key.id)
    last_look.release.set()
    assert_truthful(await bound.reaches(Outcome.FAILED), repo, Outcome.FAILED)
    await refusal(Code.INVALID_KEY, bound.receipt())
    await bound.admit()
    assert_truthful(await bound.retry(), repo, Outcome.PULL_REQUEST_OPENED)


async def test_a_connection_that_cannot_push_is_refused_when_binding(rig, host, clone):
    tree = await rig.publish(host.create(clone).name, host.url, host.provider, host.reader_token)
    assert "cannot push" in await refusal(Code.FORBIDDEN, rig.bind(tree))
    await rig.bind(tree, None)
