"""Exports four threads with this checkout's search skill, as format_N.jsonl.

From the project's root: PYTHONPATH=.:examples:tests .venv/bin/python tests/data/exports/remake.py
A released format's file is never made again: it stands for what users have stored.
"""

import contextlib
import tempfile
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from _shared.events.serial import FORMAT
from chats import Chats
from support import call

target = Path(__file__).resolve().with_name(f"format_{FORMAT}.jsonl")
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    with SqliteSaver.from_conn_string("threads.db") as saver:
        chats = Chats(saver)
        chats.say("refund", calls=[("refund", {"order": 7}, {"ok": False})], metadata={"user_id": "u1"})
        chats.say("cut", reply="Well, the", stop="length")
        chats.say("raised", raises="no model")
        chats.say("cancelled", calls=[("look", {}, "")], cancel=True)
    assert call("search", "--db", "threads.db", "--export", target).code == 0
