"""From the flags to a printed report."""

import argparse
import functools
import os
from collections.abc import Iterator

from _shared import cli
from _shared.checks.permissions import identities
from _shared.checks.permissions.rules import letters
from _shared.checks.permissions.verdicts import Verdict, examine, in_its_mounts
from _shared.display import Display, output
from _shared.display.text import listed
from _shared.errors import Unreadable, WrongCall

from .tree import Item, Tree, survey

_WORDS = {True: "yes", False: "no", None: "unknown"}


def print_access(args: argparse.Namespace) -> int:
    if not args.path:
        raise WrongCall("--path is empty", "give it a value; is a shell variable unset?")
    people = [*map(identities.of_user, args.user or ()), *map(identities.of_process, args.pid or ())]
    people = people or [identities.ourselves()]
    path = os.path.join(os.path.abspath(args.backend), args.path) if args.backend else args.path
    verdicts, trees = [examine(path, who, args.need) for who in people], list[Tree]()
    for who, verdict in zip(people, verdicts, strict=True):
        if args.tree and verdict.exists:
            with output.progress("walking the tree"):
                trees += filter(
                    None, [in_its_mounts(who, functools.partial(survey, verdict.path, who, args.need, args.limit))]
                )
    worst = min(verdicts, key=lambda it: {False: 0, None: 1, True: 2}[it.allowed])
    display = Display(args.show_secrets)
    lines = [f"path: {display.text(worst.path)}", f"need: {args.need}"]
    if len(verdicts) > 1:
        lines.append(f"allowed: {listed([f'{it.user}: {_WORDS[it.allowed]}' for it in verdicts])}")
    lines += [line for verdict in verdicts for line in _verdict_lines(verdict, display)]
    lines += [line for tree in trees for line in _tree_lines(tree, display)]
    data = {
        key: getattr(worst, key) for key in ("path", "need", "exists", "allowed", "blocked_at", "missing_at", "reason")
    }
    cli.print_report(args, {**data, "users": verdicts, "trees": trees}, lines)
    is_refused = worst.allowed is False or any(tree.unusable_count for tree in trees)
    return 0 if not args.check else 1 if is_refused else Unreadable.exit_code if worst.allowed is None else 0


def _verdict_lines(it: Verdict, display: Display) -> Iterator[str]:
    yield f"--- {it.user} (uid {it.uid}; groups {listed(it.groups, 150)}) ---"
    missing = f" ({display.text(it.missing_at)} is where it ends)" if it.missing_at not in (None, it.path) else ""
    unseen = (
        ", though it will look missing to them"
        if it.exists and it.blocked_at not in (None, it.components[-1].path)
        else ""
    )
    yield f"exists: {_WORDS[it.exists]}{missing}{unseen}"
    how = (
        "asked the kernel as that user"
        if it.decided_by == "kernel"
        else "computed from modes, ACLs and mounts; root could ask the kernel"
    )
    yield f"allowed: {_WORDS[it.allowed]} ({how})"
    yield f"blocked at: {display.text(it.blocked_at or 'nothing')}"
    yield f"reason: {display.text(it.reason or 'none')}"
    for part in it.components:
        extras = f" -> {display.text(part.link, 200)}" if part.link else ""
        extras += f" (needs {letters(part.needs).replace('-', '')})" if part.needs else ""
        extras += f" ACL {listed(part.acl, 200, ',')}" if part.acl else ""
        yield (
            f"  {'✗' if part.refusal else '✓'} {part.mode} {part.owner}:{part.group} "
            f"{display.text(part.path, 200)}{extras}"
        )
    if it.fix_command:
        yield f"smallest change for that one: {it.fix_command}"
    yield from (f"note: {display.text(note)}" for note in it.notes)


def _tree_lines(tree: Tree, display: Display) -> Iterator[str]:
    def lines(items: list[Item]) -> Iterator[str]:
        for it in items:
            why = f" ({display.text(it.refusal)})" if it.refusal else ""
            yield f"  {it.mode} {it.owner}:{it.group} {display.text(it.path, 200)}{why}"

    cut = "" if tree.is_complete else "; stopped there, so give a smaller folder"
    hidden = f"; {tree.unreadable_by_us:,} that we may not read ourselves" if tree.unreadable_by_us else ""
    yield f"--- below it, for {tree.user}: {tree.examined:,} entries, computed{cut}{hidden} ---"
    more = " (raise --limit for all)"
    yield f"cannot use: {tree.unusable_count or 'none'}{more * (tree.unusable_count > len(tree.unusable))}"
    yield from lines(tree.unusable)
    yield f"does not own: {tree.not_owned_count or 'none'}{', of which these can be used:' if tree.not_owned else ''}"
    yield from lines(tree.not_owned)
