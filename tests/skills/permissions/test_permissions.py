"""The expected values come from really opening, creating and running files as another user."""

import io
import os
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.checks.permissions import verdicts
from _shared.checks.permissions.identities import Identity
from _shared.checks.permissions.verdicts import loader_of
from _shared.host.forked import in_child
from support import absent, call, run, script_of, snapshot, until

USER, GROUP, SECOND = 61_001, 61_002, 61_003
WHO = Identity("them", USER, GROUP, frozenset({GROUP, SECOND}), False)


@pytest.fixture
def folder():
    if os.geteuid():
        absent("root, to act as other users,")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def as_them(work):
    def switched():
        os.setgroups(sorted(WHO.groups))
        os.setgid(GROUP)
        os.setuid(USER)
        return work()

    return in_child(switched)


def really(path, need):
    try:
        if need == "execute":
            return os.access(path, os.X_OK)
        if need == "write" and os.path.isdir(path):
            path = f"{path}/new"
        is_new = not os.path.exists(path)
        os.close(os.open(path, os.O_RDONLY if need == "read" else os.O_WRONLY | os.O_CREAT))
        if is_new:
            os.unlink(os.path.realpath(path))
    except OSError:
        return False
    return True


def set_acl(path, user_bits, group_bits, mask):
    mode = os.stat(path).st_mode
    entries = [(1, mode >> 6 & 7, -1), *[(2, user_bits, USER)] * (user_bits < 8), (4, mode >> 3 & 7, -1)]
    entries += [(8, group_bits, SECOND), (16, mask, -1), (32, mode & 7, -1)]
    os.setxattr(
        path, "system.posix_acl_access", struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *it) for it in entries)
    )


def verdict(path, *flags, user=f"{USER}:{GROUP}"):
    report = call("permissions", "--path", path, "--json", *(("--user", user) if user else ()), *flags).data
    return report["exists"], report["allowed"], report["blocked_at"]


@pytest.mark.parametrize("seed", range(3))
def test_random_trees_agree_with_the_kernel(seed, folder, monkeypatch):
    chance, folders, paths = random.Random(seed), [folder], []
    for number in range(60):
        path, kind = chance.choice(folders) / str(number), chance.random()
        if kind < 0.2 and paths:
            target = chance.choice(paths)
            path.symlink_to(target if kind < 0.1 else os.path.relpath(target, path.parent))
        else:
            path.mkdir() if kind < 0.55 else path.write_text("x")
            folders += [path] * path.is_dir()
            os.chown(path, chance.choice([0, USER]), chance.choice([0, GROUP, SECOND]))
            path.chmod(chance.randrange(512) | (chance.choice([0, 0o111, 0o111]) * path.is_dir()))
            if chance.random() < 0.4:
                set_acl(path, chance.randrange(16), chance.randrange(8), chance.randrange(8))
        paths.append(path)
    paths += [chance.choice(paths) / name for name in ("gone", "gone/deeper", "../1") for _ in range(6)]
    questions = [(str(path), need) for path in paths for need in verdicts.NEEDS]
    expected = as_them(lambda: [really(*it) for it in questions])
    assert 0.1 < sum(expected) / len(expected) < 0.9
    asked = [verdicts.examine(path, WHO, need) for path, need in questions[::9]]
    assert [it.allowed for it in asked] == expected[::9] and {it.decided_by for it in asked} == {"kernel"}
    monkeypatch.setattr(verdicts, "ask_kernel", lambda *_: None)
    computed = [verdicts.examine(path, WHO, need) for path, need in questions]
    assert [it.allowed for it in computed] == expected
    assert [it.exists for it in computed] == [os.path.exists(path) for path, _ in questions]


def test_missing_or_unreachable(folder):
    (closed := folder / "closed").mkdir(0o700)
    (closed / "there").touch()
    before = snapshot(folder)
    assert verdict(closed / "there") == (True, False, str(closed))
    assert call("permissions", "--path", closed / "there", "--user", "nobody").out.count("✗") == 1
    assert verdict(closed / "gone") == (False, False, str(closed))
    assert verdict(folder / "gone") == (False, False, None)
    assert verdict(folder / "gone", "--need", "write") == (False, False, str(folder))
    assert as_them(lambda: verdict(closed / "there", user=None)) == (None, False, str(closed))
    assert as_them(lambda: verdict(closed / "there", user="root")) == (None, None, None)
    both = call("permissions", "--path", closed / "there", "--user", "root", "nobody", "--check")
    assert (both.code, both.line("allowed:")) == (1, "allowed: root: yes, nobody: no") and "runs as root" in both.out
    assert call("permissions", "--path", "x", "--user", "nobdy").is_refusal(2, "nobody") and snapshot(folder) == before


@pytest.mark.parametrize(
    ("first_line", "mode"),
    [
        ("#!/bin/sh", 0o755),
        ("#!/bin/sh\r", 0o755),
        ("#!/no/python", 0o755),
        ("#!/usr/bin/env no-such", 0o755),
        ("#!/bin/sh", 0o711),
        ("#! /usr/bin/env sh", 0o755),
        ("#!/usr/bin/env sh -e", 0o755),
        ("#!/usr/bin/env -S sh -e", 0o755),
        ("#!/usr/bin/env -S no-such -e", 0o755),
    ],
)
def test_scripts(first_line, mode, folder):
    (script := folder / "tick").write_text(f"{first_line}\nexit 0\n")
    script.chmod(mode)
    ran = subprocess.run(["env", script], user=USER, group=GROUP, extra_groups=[], capture_output=True)
    assert verdict(script, "--need", "execute") == (True, ran.returncode == 0, str(script) if ran.returncode else None)


def test_a_program_whose_loader_is_missing(folder):
    program = Path("/bin/true").read_bytes()
    for name, content in (("sound", program), ("foreign", program.replace(b"/ld-", b"/no-", 1))):
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)
        assert (
            verdict(folder / name, "--need", "execute")[1]
            == (run(["env", folder / name]).code == 0)
            == (name == "sound")
        )


@given(st.binary(max_size=200))
def test_any_elf_header_gives_a_loader_or_none(data):
    assert "\0" not in (loader_of(io.BytesIO(b"\x7fELF\2\1" + data)) or "")


def test_the_smallest_change_takes_nothing_away_and_says_who_else_gains(folder):
    def advice(need):
        return call("permissions", "--path", folder / "f", "--user", f"{USER}:{GROUP}", "--need", need)

    (folder / "f").touch()
    (folder / "f").chmod(0o644)
    assert f"setfacl -m u:{USER}:rw-,m::rw- " in advice("write").out and "note" not in advice("write").out
    (folder / "f").chmod(0o600)
    set_acl(folder / "f", 8, 6, 0)
    assert f"u:{USER}:r--,m::r-- " in advice("read").out and f"group:{SECOND}:rw-" in advice("read").line("note:")
    folder.chmod(0o744)
    assert "can open nothing" in call("permissions", "--path", folder, "--user", "nobody").line("note:")


def test_a_process_with_its_own_groups_and_mounts(folder, start):
    (folder / "shared").touch(0o040)
    os.chown(folder / "shared", 0, SECOND)
    plain = start("sleep", "60", user=USER, group=GROUP, extra_groups=[SECOND], cwd=folder)
    assert verdict("shared", "--pid", plain.pid, user=None) == (True, True, None) != verdict(folder / "shared")
    if run(["unshare", "-m", "true"]).code:
        pytest.skip("mount namespaces are not allowed here")
    (mount := folder / "mount").mkdir()
    script = f"mount -t tmpfs none {mount} && cp /bin/true {mount} && mount -o remount,ro,noexec {mount} && touch ready"
    private = start("unshare", "-m", "sh", "-c", f"{script} && sleep 60")
    until(Path("ready").exists)
    for need, reason in (("read", "none"), ("write", "read-only"), ("execute", "noexec")):
        shown = run(
            [sys.executable, script_of("permissions"), "--path", mount / "true", "--pid", private.pid, "--need", need]
        )
        assert shown.line("exists:") == "exists: yes" and reason in shown.line("reason:")


def test_tree(folder):
    for name, owner, mode in (("own", USER, 0o600), ("roots", 0, 0o644), ("open", 0, 0o666)):
        (folder / name).touch()
        (folder / name).chmod(mode)
        os.chown(folder / name, owner, 0)
    os.chown(folder, USER, 0)
    (tree,) = call("permissions", "--path", folder, "--user", USER, "--need", "write", "--tree", "--json").data["trees"]
    assert [[Path(it["path"]).name for it in tree[key]] for key in ("unusable", "not_owned")] == [["roots"], ["open"]]
