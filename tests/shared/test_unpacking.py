"""A commit's copy has its true files, whatever kind of clone it is taken from, and git's history is read rightly."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from _shared.backend.versions import changed_files, commits_between, merged_branches, unpacked, working_tree
from _shared.errors import Unreadable, WrongCall
from _shared.settings import find_backend
from changing import commit, git
from support import ENVIRONMENT, ROOT, run_cold, write_files


def repository(folder, files):
    write_files(folder, {"app.py": "", **files})
    git(folder, "init", "-q", "-b", "main")
    return commit(folder)


def backend_in(folder):
    return find_backend({"backend": str(folder)})


def copy_of(folder, ref="HEAD"):
    return unpacked(backend_in(folder), ref, "--against")


def plumbing(folder, *words, given=""):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    done = subprocess.run(
        ["git", *identity, *words], cwd=folder, input=given, text=True, capture_output=True, check=True
    )
    return done.stdout.strip()


def test_without_a_repository(tmp_path):
    with pytest.raises(WrongCall, match="needs git"):
        working_tree(backend_in(tmp_path))


def test_changed_files(tmp_path):
    names = ("edited.py", "staged.py", "deleted.py", "touched.py", "hidden.py", "unstaged.py", "é \n.txt")
    repository(tmp_path, {**dict.fromkeys(names, "a = 1\n"), ".gitignore": "ignored.py\n"})
    git(tmp_path, "update-index", "--assume-unchanged", "hidden.py")
    git(tmp_path, "rm", "-q", "--cached", "unstaged.py")
    write_files(tmp_path, dict.fromkeys(("edited.py", "staged.py", "hidden.py", "é \n.txt", "new/one.py"), "a = 22\n"))
    write_files(tmp_path, dict.fromkeys(("ignored.py", ".env", "env3/pyvenv.cfg", "env3/bin/activate_this.py"), ""))
    git(tmp_path, "add", "staged.py")
    (tmp_path / "deleted.py").unlink()
    os.utime(tmp_path / "touched.py", (1, 1))
    with copy_of(tmp_path) as version:
        changed = changed_files(version)
    assert changed == ["deleted.py", "edited.py", "hidden.py", "new/one.py", "staged.py", "é \n.txt"]


def test_which_local_files_the_old_code_has(tmp_path):
    repository(tmp_path, {".gitignore": "*.log\ngenerated/\n__pycache__\n"})
    local = (".env", "data/shop.db", "generated/api.py")
    of_the_change = ("notes.txt", "new/__init__.py", "new/debug.log", "__pycache__/app.pyc")
    write_files(tmp_path, dict.fromkeys((*local, *of_the_change), ""))
    with copy_of(tmp_path) as version:
        assert {name for name in (*local, *of_the_change) if (version.folder / name).exists()} == set(local)
        assert not (version.folder / "new").exists()


def test_links_lead_to_the_versions_files_and_their_targets_outlive_it(tmp_path):
    top = write_files(tmp_path, {"beside/kept.txt": "kept", "top/word.txt": "old"}) / "top"
    (top / "relative").symlink_to("word.txt")
    (top / "absolute").symlink_to(top / "word.txt")
    (top / "out").symlink_to("../beside")
    repository(top, {})
    (top / "word.txt").write_text("newer")
    with copy_of(top) as version:
        read = [(version.folder / name).read_text() for name in ("relative", "absolute", "out/kept.txt")]
    assert read == ["old", "old", "kept"]
    assert not version.folder.parent.exists()
    assert (tmp_path / "beside/kept.txt").exists()


@pytest.mark.parametrize("name", ["..", ".git", "link"])
def test_a_tree_that_git_would_not_check_out(name, tmp_path):
    repository(tmp_path, {})
    blob = plumbing(tmp_path, "hash-object", "-w", "--stdin", given=str(tmp_path))
    inner = plumbing(tmp_path, "mktree", given=f"100644 blob {blob}\tescaped\n")
    tree = plumbing(tmp_path, "mktree", given=f"120000 blob {blob}\tlink\n040000 tree {inner}\t{name}\n")
    odd = plumbing(tmp_path, "commit-tree", tree, "-m", "odd")
    with pytest.raises(Unreadable, match="cannot be checked out"), copy_of(tmp_path, odd):
        pass


def test_lfs_files_come_from_the_checkout_or_the_local_store(tmp_path):
    digests = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("same", "stored", "absent")}
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
    repository(tmp_path, {name: pointer.format(digest, len(name)) for name, digest in digests.items()})
    stored = f".git/lfs/objects/{digests['stored'][:2]}/{digests['stored'][2:4]}/{digests['stored']}"
    write_files(tmp_path, {"same": "same", "stored": "new", "absent": "new", stored: "stored"})
    with copy_of(tmp_path) as version:
        assert [(version.folder / name).read_text() for name in ("same", "stored")] == ["same", "stored"]
        assert changed_files(version) == ["absent", "stored"]
    (warning,) = version.warnings
    assert "only pointers are here of absent;" in warning


def test_an_edited_or_deleted_file_has_the_checkouts_line_endings(tmp_path):
    repository(tmp_path, dict.fromkeys(("edited.txt", "deleted.txt"), "a\nb\n"))
    (tmp_path / "edited.txt").write_bytes(b"a\r\nc\r\n")
    (tmp_path / "deleted.txt").unlink()
    with copy_of(tmp_path) as version:
        assert {(version.folder / name).read_bytes() for name in ("edited.txt", "deleted.txt")} == {b"a\r\nb\r\n"}


def test_the_remedy_for_a_partial_clone_works(tmp_path):
    repository(tmp_path / "origin", {"word.txt": "old"})
    commit(write_files(tmp_path / "origin", {"word.txt": "newer"}))
    git(tmp_path / "origin", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", (tmp_path / "origin").as_uri(), "clone")
    with pytest.raises(Unreadable, match=r"contents of word\.txt") as refusal, copy_of(tmp_path / "clone", "HEAD~1"):
        pass
    git(tmp_path / "clone", *refusal.value.remedy.partition("git ")[2].partition(";")[0].split())
    with copy_of(tmp_path / "clone", "HEAD~1") as version:
        assert (version.folder / "word.txt").read_text() == "old"


def test_a_linked_worktree_has_its_own_head(tmp_path):
    repository(tmp_path / "main", {"word.txt": "main"})
    git(tmp_path / "main", "worktree", "add", "-q", "../linked")
    commit(write_files(tmp_path / "linked", {"word.txt": "linked"}))
    (tmp_path / "linked/word.txt").write_text("edited since")
    with copy_of(tmp_path / "linked") as version:
        assert (version.folder / "word.txt").read_text() == "linked"


def test_the_way_of_a_bisection_into_a_merged_branch(tmp_path):
    base = repository(tmp_path, {})
    git(tmp_path, "checkout", "-qb", "side")
    side = [commit(write_files(tmp_path, {name: ""})) for name in ("one", "two")]
    git(tmp_path, "checkout", "-q", "main")
    on_main = commit(write_files(tmp_path, {"three": ""}))
    backend = backend_in(tmp_path)
    with pytest.raises(WrongCall, match="side is not an ancestor of HEAD"):
        commits_between(backend, "side", "HEAD")
    plumbing(tmp_path, "merge", "-q", "--no-edit", "side")
    merge = plumbing(tmp_path, "rev-parse", "HEAD")
    assert [header.hash for header in commits_between(backend, base, "HEAD")] == [on_main, merge]
    assert merged_branches(backend, merge) == [(base, side[-1])]
    assert [header.hash for header in commits_between(backend, base, side[-1])] == side


def test_a_backend_whose_code_is_all_beside_its_folder(tmp_path):
    repository(tmp_path, {"deploy/pyproject.toml": "", "deploy/.gitignore": "local.txt"})
    write_files(tmp_path, {"deploy/local.txt": ""})
    with copy_of(tmp_path / "deploy") as version:
        assert (version.folder / "deploy/local.txt").exists()


ENTERING = """
import ast, json, sys
sys.path.append(sys.argv[1])
from _shared.backend.versions import enter_version, unpacked, working_tree
from _shared.settings import find_backend
from _shared.sessions.stores import find_store

def rewrite(tree, path):
    tree.body += ast.parse(f"PATH = {path!r}").body
    return tree

backend = find_backend()
with unpacked(backend, "HEAD", "--against") as old:
    entered = enter_version(backend, old if sys.argv[2] == "old" else working_tree(backend), rewrite)
    import acme.words
    print(json.dumps([acme.words.WORD, acme.words.PATH, str(find_store(entered).path)]))
"""


@pytest.mark.parametrize("which", ["old", "newer"])
def test_a_namespace_through_a_linked_checkout_is_rewritten_and_the_store_is_todays(which, tmp_path):
    top = tmp_path / "top"
    repository(top, {"libs/acme/words.py": "WORD = 'old'", "checkpoints.db": ""})
    write_files(top, {"libs/acme/words.py": "WORD = 'newer'"})
    (tmp_path / "link").symlink_to(top)
    environment = {**ENVIRONMENT, "PYTHONPATH": str(tmp_path / "link/libs")}
    done = run_cold([sys.executable, "-B", "-c", ENTERING, ROOT, which], cwd=tmp_path / "link", env=environment)
    assert done.code == 0, done.err
    assert json.loads(done.out) == [which, "libs/acme/words.py", str(top / "checkpoints.db")]
