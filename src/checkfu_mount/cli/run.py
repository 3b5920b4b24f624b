"""`run`: the whole job in one command. Work that is not safely delivered is always kept."""

import dataclasses
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from ..api import children, turns
from ..api import sources as source_list
from ..api.control import Mount
from ..api.launch import Launch
from ..api.notes import Notes
from ..api.sources import Source
from ..api.terms import Terms
from ..runtime.state import StateFolder
from ..wire.errors import CheckfuError
from . import imports, kept, options, output
from .exits import Exit, for_code
from .sandbox import Sandbox

if TYPE_CHECKING:
    from ..api.forks import Fork

_ADVICE: dict[Exit | None, str] = {
    Exit.REFUSED: "-- true    # with the options above, or with a command that mends it",
    Exit.WRITEBACK_FAILED: "--retry -- true",
    Exit.WRITEBACK_UNCERTAIN: "-- true    # looks again; with --retry, sends again",
}


class _RunCommand(click.Command):
    """What follows `--` is the command, so that it can be told from the sources."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command("run", cls=_RunCommand)
@click.argument("sources", metavar="SOURCE... [-- COMMAND...]", nargs=-1, type=click.Path(readable=False))
@click.option("--resume", metavar="WORK", help="Take up work that `list` shows.")
@options.name_option
@click.option("--keep", is_flag=True, help="End without settling, for another turn.")
@click.option(
    "--from",
    "parent",
    metavar="WORK[@CHECKPOINT]",
    help="Fork that work. With a SOURCE, take only its ignored files.",
)
@click.option("--read-only", is_flag=True, help="Mount without an overlay.")
@click.option(
    "--share",
    "shares",
    multiple=True,
    metavar="PATH",
    help="Let it read and write PATH for real. Repeatable.",
)
@click.option("--network/--no-network", default=None, help="Or give it loopback only.  [default: network]")
@click.option("--no-sandbox", is_flag=True, help="Isolate nothing: for a machine that allows no sandbox.")
@options.patch_option
@click.option(
    "--outputs", type=click.Path(file_okay=False), help="Save what it puts in /mnt/session/outputs here."
)
@options.exclude_option
@options.retry_option
@options.binding_options
@options.mount_options
@click.pass_context
def run_command(context: click.Context, /, sources: list[str], resume: str | None, **given: Any) -> None:
    """Mount the sources, run COMMAND or a shell in the first, settle, and clean up.

    A SOURCE is a Git repository (path or URL), a folder or a file. It appears under /mnt/session by
    its own name, or as NAME with NAME=SOURCE. The exit status is COMMAND's, unless settlement fails.

    \b
    Examples:
      checkfu-mount run ./repo --patch out.patch -- make fix
      checkfu-mount run https://github.com/acme/site --pull-request -- ./agent
      checkfu-mount run ./repo --name parser --keep -- ./agent
      checkfu-mount run --from parser --name other-way -- ./agent
      checkfu-mount run --resume parser -- ./agent
    """
    _check_usage(sources, resume, given)
    if sources:
        launch = _fresh(sources, given)
        launch.fork = None if given["parent"] is None else _fork_of(given["parent"], ignored_only=True)
    else:
        launch = _resumed(resume, given) if resume else _forked(given["parent"], given)
    launch.name, launch.meanwhile = given["name"], _load_delivery
    notes = launch.notes = _with_choices(launch.notes or Notes(), given)
    options.require_writable(notes.patch)
    sandbox = Sandbox(launch, notes, is_wanted=not given["no_sandbox"])
    is_at_head = sources and not (launch.terms.ref or launch.terms.uncommitted)
    inquiries = _ask_about_uncommitted(launch.sources) if is_at_head else []
    failure = None
    with ExitStack() as afterwards, sandbox.mounted() as mount:
        afterwards.callback(lambda: _say_if_kept(mount, failure, given["no_sandbox"]))
        # These two only look at a settlement again, or send it again, so they must not take it back.
        is_turn = resume and not (given["retry"] or context.meta["command"] == ["true"])
        if is_turn and not turns.begin(mount):
            output.note("what it has sent to a host cannot be taken back, so that part stays read-only")
        if given["keep"]:
            mount.state.hold.touch()
        for source, inquiry in inquiries:
            if inquiry.communicate()[0]:
                left_out = f"{source.location} has uncommitted changes, which are left out"
                output.note(f"{left_out}; --uncommitted brings them")
        ending = sandbox.run(context.meta["command"])
        sandbox.name_dropped_writes()
        if any(source.kind == "url" for source in launch.sources):
            _name_missing_history(mount)
        settles = not (ending.interrupted or given["keep"])
        if settles and ending.status and _writes_back(mount):
            output.note(f"the command failed with status {ending.status}, so nothing was sent")
            output.note(f"to send it anyway: checkfu-mount settle {mount.label}")
        elif settles:
            failure = _settle(mount, notes, given)
    sys.exit(failure or ending.status)


def _check_usage(sources: list[str], resume: str | None, given: dict[str, Any]) -> None:
    if bool(sources or given["parent"] is not None) == bool(resume):
        raise click.UsageError("give either a SOURCE, --from WORK or both; or else --resume WORK")
    if given["read_only"] and (given["pull_request"] or given["update"]):
        raise click.UsageError("--read-only leaves nothing for --pull-request or --update to send")
    if not sources and given["base"] and not given["retry"]:
        raise click.UsageError("the base was fixed when this work was started, and only --retry changes it")
    if given["keep"] and given["read_only"]:
        raise click.UsageError("--read-only leaves nothing for --keep to keep")
    if given["keep"] and (given["exclude"] or given["retry"]):
        raise click.UsageError("--exclude and --retry go with settling, which --keep puts off")


def _with_choices(notes: Notes, given: dict[str, Any]) -> Notes:
    """What is not given again stays as it was in the last turn."""
    chosen: dict[str, Any] = {
        name: given[name] and os.path.abspath(given[name]) for name in ("patch", "outputs")
    }
    chosen |= {"network": given["network"], "shares": list(given["shares"]) or None}
    return dataclasses.replace(notes, **{name: value for name, value in chosen.items() if value is not None})


def _name_missing_history(mount: Mount) -> None:
    """A host's history is fetched while the command runs, so what it lacks was not known at the start."""
    # If the mount has failed, settling says so.
    with suppress(CheckfuError):
        for binding in mount.status().bindings:
            for sentence in binding.missing:
                if sentence.startswith("the history"):
                    output.note(sentence)


def _writes_back(mount: Mount) -> bool:
    """Whether settling would send something to a Git host. A platform's bindings are taken to."""
    origin = mount.origin
    return (origin.terms.pull_request or not origin.sources) and any(diff.changes for diff in mount.diff())


def _say_if_kept(mount: Mount, failure: Exit | None, no_sandbox: bool) -> None:
    if mount.state.holds_work():
        option = " --no-sandbox" if no_sandbox else ""
        again = f"checkfu-mount run --resume {mount.label}{option} {_ADVICE.get(failure, '')}"
        output.note(f"the work is kept. To take it up: {again.strip()}")
        output.note(f"to drop it: checkfu-mount unmount --discard {mount.label}")


def _fresh(texts: list[str], given: dict[str, Any]) -> Launch:
    sources = source_list.parse_for_run(texts, given["as_folder"], given["ref"], given["uncommitted"])
    token = source_list.git_token(sources)
    patterns = {
        name: source_list.from_start_too(given[name], sources) for name in ("hide", "protect", "include")
    }
    terms = options.to_terms(
        given | patterns,
        read_write=not given["read_only"],
        outputs=bool(given["outputs"]),
        skip_ignored=not given["as_folder"],
        git_token=token,
    )
    state = StateFolder.new()
    return Launch(
        state.own_mountpoint,
        state,
        options.to_mount_options(given),
        sources=sources,
        terms=terms,
        notes=Notes(holds_token=bool(token)),
        progress=output.progress,
        store=options.store_options(),
    )


def _resumed(target: str, given: dict[str, Any]) -> Launch:
    mount = Mount.find(target)
    _require_same_terms(mount, given)
    return _as_before(kept.relaunch(mount), mount, given)


def _forked(text: str, given: dict[str, Any]) -> Launch:
    fork = _fork_of(text, ignored_only=False)
    _require_same_terms(fork.parent, given)
    return _as_before(kept.launch_fork(fork), fork.parent, given)


def _fork_of(text: str, ignored_only: bool) -> "Fork":
    from ..api.forks import Fork

    imports.allow("trio")  # the overlay's own code opens a parent that is not mounted
    return Fork.parse(text, ignored_only)


def _require_same_terms(mount: Mount, given: dict[str, Any]) -> None:
    if given["outputs"] and mount.origin.sources and not mount.origin.terms.outputs:
        raise click.UsageError("this work was started without --outputs")
    fixed = options.to_terms(given, outputs=None, title=None, body=None, draft=None, squash=None, base=None)
    if given["read_only"] or fixed != Terms():
        raise click.UsageError("refs, access and policies were fixed when this work was started")


def _as_before(launch: Launch, mount: Mount, given: dict[str, Any]) -> Launch:
    """With the options that `mount` had, but for those that are given now."""
    chosen = {name: value for name, value in given.items() if value is not None}
    earlier = {name: value for name, value in vars(launch.options).items() if name != "allow_clear_text"}
    launch.options = options.to_mount_options(earlier | chosen)
    # `mount` does not note whether it was given a Git token, so any URL may have had one.
    is_unknown = not mount.is_run and any(source.kind == "url" for source in launch.sources)
    if launch.notes and (launch.token or launch.terms.git_token or is_unknown):
        launch.notes.holds_token = True
    return launch


def _ask_about_uncommitted(sources: list[Source]) -> list[tuple[Source, "subprocess.Popen[bytes]"]]:
    """Started now and read later, since it walks the whole work tree. It writes nothing there."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain"]
    quiet: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        # In a partial clone, Git would otherwise fetch what it lacks into the source.
        "env": children.environment() | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"},
    }
    return [
        (source, subprocess.Popen(command, cwd=source.location, stdout=subprocess.PIPE, **quiet))
        for source in sources
        if source.kind == "repository"
    ]


def _load_delivery() -> None:
    """Ahead of `_settle`, where the user would wait for it."""
    from . import delivery  # noqa: F401


def _settle(mount: Mount, notes: Notes, given: dict[str, Any]) -> Exit | None:
    from . import delivery

    request = {name: given[name] for name in ("exclude", "title", "body", "draft", "squash", "retry")}
    if given["retry"]:
        request["base"] = given["base"]
    try:
        with mount.holding():
            with output.progress("settling", None):
                settlements = mount.settle(**request)
            saved = delivery.save(mount, settlements, notes.patch, notes.outputs)
    except CheckfuError as error:
        output.note(error.message)
        return for_code(error.code)
    except OSError as error:
        output.note(f"the result could not be saved: {error}")
        return Exit.MACHINE
    delivery.print_summary(mount, settlements, saved, err=True)
    return delivery.exit_code(settlement.receipt for settlement in settlements)
