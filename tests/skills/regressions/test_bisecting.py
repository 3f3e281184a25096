"""The first commit that broke a step, in histories that the test makes."""

import pytest

from changing import App, commit, git

SOURCE = """
def one(state):
    return {"note": said(state)}

def two(state):
    return None

today = chain(one).add_node(two).add_conditional_edges("one", lambda state: "two")
# the end
"""
RAISES = ("return None", "return state['missing']")
REROUTES = ('lambda state: "two"', "lambda state: END")
BROKEN = ("import asyncio", "import no_such_module, asyncio")


@pytest.fixture
def app(tmp_path):
    return App(tmp_path, SOURCE, "t")


def history(app, *changes):
    """None is a harmless commit."""
    return [commit(app.edit(*change or ("# the end", "# more\n# the end")).folder) for change in changes]


def bisect(app, *flags):
    return app.report("--bisect", app.first_commit, "--thread-id", "t", *flags)


@pytest.mark.parametrize("place", range(5))
def test_it_names_the_commit(app, place):
    commits = history(app, *(RAISES if at == place else None for at in range(5)))
    found = bisect(app)
    assert (found["commit"], found["node"], found["what"]) == (commits[place], "two", "now raises")


def test_the_worst_step_is_followed_unless_a_node_is_named(app):
    commits = history(app, None, REROUTES, None, RAISES, None)
    assert bisect(app)["commit"] == commits[3]
    assert bisect(app, "--node", "one")["commit"] == commits[1]


def test_a_commit_that_cannot_be_imported_is_skipped_and_named(app):
    commits = history(app, None, BROKEN, BROKEN[::-1], RAISES, BROKEN)
    found = bisect(app)
    assert (found["commit"], found["or_one_of"]) == (commits[3], [])
    assert commits[4] in [
        skipped["commit"] for skipped in found["skipped_commits"] if "no_such_module" in skipped["reason"]
    ]


def test_a_skipped_commit_just_before_may_be_the_one(app):
    commits = history(app, None, (*BROKEN, *RAISES), BROKEN[::-1], None)
    found = bisect(app)
    assert (found["commit"], found["or_one_of"]) == (commits[2], [commits[1]])


def test_a_step_that_was_broken_and_mended(app):
    commits = history(app, None, RAISES, None, RAISES[::-1], None)
    assert bisect(app)["commit"] == commits[1]


def test_it_goes_into_a_merged_branch(app):
    git(app.folder, "checkout", "-q", "-b", "side")
    commits = history(app, None, RAISES, None)
    git(app.folder, "checkout", "-q", "main")
    commit(app.folder)
    git(app.folder, "merge", "-q", "--no-ff", "-m", "Merge", "side")
    assert bisect(app)["commit"] == commits[1]


def test_no_commit_is_blamed_for_an_uncommitted_change(app):
    history(app, None, None)
    assert bisect(app.edit(*RAISES))["commit"] is None


def test_the_example_runs_that_commit(app):
    history(app, RAISES, RAISES[::-1])
    assert "KeyError: 'missing'" in app.paste(bisect(app)["command"]).line("error: ")


def test_a_good_commit_that_cannot_be_imported(app):
    broken, _ = history(app, BROKEN, BROKEN[::-1])
    assert app.run("--bisect", broken, "--thread-id", "t").is_refusal(3, broken[:7], "no_such_module")


def test_a_step_that_raises_at_the_good_commit_too(app):
    raising, _ = history(app, RAISES, None)
    app.module.today.nodes["two"].runnable.func = lambda state: state["missing"]
    app.tell("failed", {"messages": ["hi"]})
    found = app.report("--bisect", raising, "--thread-id", "failed")
    assert (found["commit"], found["errors_at_good"]) == (None, {"two": "KeyError: 'missing'"})


def test_a_fix_is_not_blamed(app):
    raising, _ = history(app, RAISES, RAISES[::-1])
    app.module.today.nodes["two"].runnable.func = lambda state: state["missing"]
    app.tell("failed", {"messages": ["hi"]})
    assert app.report("--bisect", raising, "--thread-id", "failed")["commit"] is None


def test_it_says_if_the_step_differs_otherwise_by_now(app):
    first, _ = history(app, REROUTES, ("said(state)}", "state['missing']}"))
    shown = app.run("--bisect", app.first_commit, "--thread-id", "t")
    assert first in shown.line("first commit:")
    assert shown.line("since then it now raises: KeyError")


def test_flags_that_choose_no_thread(app):
    assert app.run("--bisect", "HEAD", "--thread-id", "t", "--meta", "x=1").is_refusal(2, "one thread")
