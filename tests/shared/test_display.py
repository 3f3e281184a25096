import argparse
import enum
import json
import pickle
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from _shared import cli
from _shared.display import Display, output
from _shared.display.text import shell_word
from _shared.display.values import Undecodable, inert

WORDS = st.text("abcXYZ 019\n\x1b'\"\\é\u2028")
DATA = st.recursive(st.none() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))


@given(DATA)
def test_a_preview_is_the_repr_or_its_announced_start(value):
    shown = Display().preview(value, 60)
    assert shown == repr(value) if len(repr(value)) <= 60 else shown.startswith(f"{repr(value)[:60]}… (")


@given(DATA)
def test_json_is_printable_and_whole(value):
    text = output.json_text(Display().data(value))
    assert json.loads(text) == value and all(line.isprintable() for line in text.split("\n"))


@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8")), min_size=1, max_size=20))
def test_bash_reads_back_what_we_quote(words):
    command = "printf '%s\\0' " + " ".join(map(shell_word, words))
    assert subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1] == words


def test_the_cap_counts_what_it_leaves_out(capsys):
    cli.print_report(argparse.Namespace(), {}, ["x" * 99] * 123)
    *kept, last = capsys.readouterr().out.splitlines()
    assert last.startswith(f"… {123 - len(kept)} more lines") and 7800 < len("\n".join([*kept, last])) < 8000


def test_a_skill_that_forgets_to_mask_leaks_nothing(capsys):
    cli.print_report(argparse.Namespace(), {}, ["error: password=hunter2", "masked: 'password=***', and more"])
    assert capsys.readouterr().out.splitlines() == ["error: password=***", "masked: 'password=***', and more"]


def test_a_value_that_holds_itself():
    loop = []
    loop.append(loop)
    assert inert(loop) == [Undecodable("refers to itself")]


def test_no_class_of_the_backends_is_left_in_an_inert_value():
    class Name(str):
        pass

    color = enum.Enum("Color", {"RED": "red"})
    value = inert({color.RED: Name("a"), (Name("b"), 2): True})
    assert pickle.loads(pickle.dumps(value)) == {"red": "a", ("b", 2): True}
