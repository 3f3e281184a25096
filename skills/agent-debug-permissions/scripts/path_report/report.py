"""Each user's way along a path, and what lies below it that they do not own or cannot use, as a report."""

import functools
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from _shared.checks.permissions import identities
from _shared.checks.permissions.identities import Identity, group_name, user_name
from _shared.checks.permissions.rules import EXECUTE, letters, refusal
from _shared.checks.permissions.verdicts import NEEDS, Component, Verdict, examine, in_its_mounts
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.wording import Joined, Listed, Text, Verbatim

MOST_ENTRIES = 500_000
_WORDS = {False: "no", None: "unknown", True: "yes"}  # the worst first
_DECIDED_BY = {
    "kernel": "asked the kernel as that user",
    "computed": "computed from modes, ACLs and mounts; root could ask the kernel",
}
_OF_THE_WORST = ("path", "need", "exists", "allowed", "blocked_at", "missing_at", "reason")


@dataclass(frozen=True)
class Item:
    path: str
    mode: str
    owner: str
    group: str
    refusal: str | None


@dataclass
class Tree:
    user: str
    examined: int = 0
    is_complete: bool = True
    unusable_count: int = 0
    not_owned_count: int = 0
    unreadable_by_us: int = 0
    unusable: list[Item] = field(default_factory=list)
    not_owned: list[Item] = field(default_factory=list)  # and yet usable


def survey(root: str, who: Identity, need: str, limit: int) -> Tree:
    """Computed, and links are not followed."""
    tree = Tree(who.label)
    pending = [os.path.realpath(root)]
    while pending and tree.is_complete:
        path = pending.pop()
        try:
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                continue
            tree.examined += 1
            tree.is_complete = tree.examined < MOST_ENTRIES
            is_folder = stat.S_ISDIR(info.st_mode)
            why = refusal(path, info, who, NEEDS[need] | (EXECUTE if is_folder else 0))
            tree.unusable_count += why is not None
            tree.not_owned_count += info.st_uid != who.uid
            items = tree.unusable if why else tree.not_owned
            if (why or info.st_uid != who.uid) and len(items) < limit:
                items.append(
                    Item(path, stat.filemode(info.st_mode), user_name(info.st_uid), group_name(info.st_gid), why)
                )
            if is_folder and not refusal(path, info, who, EXECUTE):  # a closed folder stands for all that is in it
                pending += (os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True))
        except OSError:
            tree.unreadable_by_us += 1
    return tree


@dataclass(frozen=True)
class Question:
    path: str
    need: str
    users: Sequence[str]
    pids: Sequence[int]
    with_tree: bool
    limit: int


def report_access(question: Question) -> Report:
    people = [*map(identities.of_user, question.users), *map(identities.of_process, question.pids)]
    verdicts = []
    trees = []
    for who in people or [identities.ourselves()]:
        verdict = examine(question.path, who, question.need)
        verdicts.append(verdict)
        walk = functools.partial(survey, verdict.path, who, question.need, question.limit)
        if question.with_tree and verdict.exists and (tree := in_its_mounts(who, walk)):
            trees.append(tree)
    worst = min(verdicts, key=lambda verdict: list(_WORDS).index(verdict.allowed))
    parts: list[Part] = [Field("path", worst.path), Field("need", question.need)]
    if len(verdicts) > 1:
        parts.append(Field("allowed", Listed(Text("{}: {}", each.user, _WORDS[each.allowed]) for each in verdicts)))
    for verdict in verdicts:
        title = Text("{} (uid {}; groups {})", verdict.user, verdict.uid, Listed(verdict.groups, 150))
        parts.append(Section(title, list(_verdict_parts(verdict))))
    is_refused = worst.allowed is False or any(tree.unusable_count for tree in trees)
    return Report(
        {key: getattr(worst, key) for key in _OF_THE_WORST} | {"users": verdicts, "trees": trees},
        [*parts, *map(_tree_section, trees)],
        check_code=int(is_refused),
        unknown=worst.reason if worst.allowed is None else None,
    )


def _verdict_parts(verdict: Verdict) -> Iterator[Part]:
    ends_early = verdict.missing_at not in (None, verdict.path)
    looks_missing = verdict.exists and verdict.blocked_at not in (None, verdict.components[-1].path)
    yield Joined(
        Text("exists: {}", _WORDS[verdict.exists]),
        Text(" ({} is where it ends)", verdict.missing_at) if ends_early else None,
        ", though it will look missing to them" if looks_missing else None,
    )
    yield Text("allowed: {} ({})", _WORDS[verdict.allowed], _DECIDED_BY[verdict.decided_by])
    yield Field("blocked at", verdict.blocked_at or "nothing")
    yield Field("reason", verdict.reason)
    yield from map(_component_line, verdict.components)
    if verdict.fix_command:
        yield Field("smallest change for that one", Verbatim(verdict.fix_command))
    yield from (Field("note", note) for note in verdict.notes)


def _component_line(component: Component) -> Joined:
    return Joined(
        "  ✗ " if component.refusal else "  ✓ ",
        _as_ls_shows(component),
        component.link and Text(" -> {:.200}", component.link),
        Text(" (needs {})", letters(component.needs).replace("-", "")) if component.needs else None,
        Text(" ACL {}", Listed(component.acl, 200, ",")) if component.acl else None,
    )


def _tree_section(tree: Tree) -> Section:
    title = Joined(
        Text("below it, for {}: {:,} entries, computed", tree.user, tree.examined),
        None if tree.is_complete else "; stopped there, so give a smaller folder",
        Text("; {:,} that we may not read ourselves", tree.unreadable_by_us) if tree.unreadable_by_us else None,
    )
    usable = ", of which these can be used:" if tree.not_owned else ""
    parts: list[Part] = [
        Field("cannot use", tree.unusable_count),
        Rows([Text("  {} ({})", _as_ls_shows(item), item.refusal) for item in tree.unusable], tree.unusable_count),
        Text("does not own: {}{}", tree.not_owned_count or None, usable),
        Rows([Text("  {}", _as_ls_shows(item)) for item in tree.not_owned]),
    ]
    return Section(title, parts)


def _as_ls_shows(file: Component | Item) -> Text:
    return Text("{} {}:{} {:.200}", file.mode, file.owner, file.group, file.path)
