import base64
import html
import json
import quopri
import sqlite3
import sys
import unicodedata
from pathlib import Path
from urllib.parse import quote, quote_plus
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.sqlite import SqliteSaver

from strict_agent import backend
from support import call, script_of, thread

sys.path.append(str(script_of("checkpoint").parent))
from checkpoint_report.redacting import Redactor

GIVEN = ["José Núñez", "rkowalski"]
PEOPLE = {
    "José Núñez": "[text-1]",
    "JOSÉ\nNÚÑEZ": "[text-1]",
    unicodedata.normalize("NFD", "josé núñez"): "[text-1]",
    "jose.nunez": "[text-1]",
    "rkowalski": "[text-1]",
    "renée.o'neill@example.com": "person1@example.invalid",
    "+14155550101": "[phone-1]",
    "+33\u00a06\u00a039\u00a098\u00a056\u00a010": "[phone-1]",
    "(415) 555-0132": "[phone-1]",
    "020 7946 0958": "[phone-1]",
}
# Each escaping, and its way back.
ESCAPINGS = [
    (lambda text: json.dumps({"id": [text]}), lambda text: json.loads(text)["id"][0]),
    (lambda text: json.dumps([text], ensure_ascii=False), lambda text: json.loads(text)[0]),
    (
        lambda text: base64.b64encode(f"{text} and more".encode()).decode(),
        lambda text: base64.b64decode(text).decode()[:-9],
    ),
]


@given(st.sampled_from(list(PEOPLE)), st.lists(st.sampled_from(ESCAPINGS), max_size=3))
def test_a_person_is_found_under_any_layers_and_each_layer_still_decodes(person, layers):
    text = f"to {person}, today"
    for escape, _ in layers:
        text = escape(text)
    text = Redactor(GIVEN)(text)
    for _, unescape in reversed(layers):
        text = unescape(text)
    assert text == f"to {PEOPLE[person]}, today"


@pytest.mark.parametrize("person", PEOPLE)
@pytest.mark.parametrize(
    "escape",
    [
        quote,
        quote_plus,
        lambda text: quote(quote(text)),
        lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
        lambda text: repr(text.encode())[2:-1],
        lambda text: json.dumps(text)[1:-1],
        lambda text: quopri.encodestring(text.encode()).decode(),
    ],
)
def test_other_escapings(person, escape):
    assert Redactor(GIVEN)(f"/search?q={escape(person)}&n=1") == f"/search?q={PEOPLE[person]}&n=1"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("From=whatsapp:+14155550101", "From=whatsapp:[phone-1]"),
        ('<a href="tel:415-555-0102">', '<a href="tel:[phone-1]">'),
        ("GET /customers/+14155550106/orders", "GET /customers/[phone-1]/orders"),
        ("sms:+14155550106:session-2", "sms:[phone-1]:session-2"),
        ("My phone number is 4155550106.", "My phone number is [phone-1]."),
        ("{'phones': ['4155550121', '4155550122']}", "{'phones': ['[phone-1]', '[phone-2]']}"),
        ('{"phones": {"home": [4155550121]}, "n": 4155550199}', '{"phones": {"home": ["[phone-1]"]}, "n": 4155550199}'),
        ("C:\\Users\\rkowalski\\cv.doc", "C:\\Users\\[text-1]\\cv.doc"),
        ('got {"path": "C:\\\\rkowalski"} back', 'got {"path": "C:\\\\[text-1]"} back'),
        ("name,phone,order\nBo,4155550150,1234567", "name,phone,order\nBo,[phone-1],1234567"),
        ("電話は090-5550-9999です", "電話は[phone-1]です"),
        ("电话是138-0013-8000", "电话是[phone-1]"),
        ("(11) 95550-1234", "[phone-1]"),
        ("b'ana@example.com'", "b'person1@example.invalid'"),
    ],
)
def test_places(text, redacted):
    assert Redactor(GIVEN)(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-13T09:30:00.123456+02:00",
        "order 1234567890",
        "hotel 1234567",
        "10.0.0.1:5432",
        str(UUID(int=10**30)),
        "lodash@4.17.21",
    ],
)
def test_what_is_no_phone_number_or_email_stays(text):
    assert Redactor(GIVEN)(text) == text


@pytest.mark.parametrize("given", ["Sean O'Brien", "Sean O\u2019Brien"])
@pytest.mark.parametrize("stored", ["Sean O'Brien", "Sean O\u2019Brien", "Sean O''Brien", "sean.obrien"])
def test_any_apostrophe(given, stored):
    assert Redactor([given])(f"to {stored}.") == "to [text-1]."


@given(st.sampled_from(list(PEOPLE)), st.integers(0, 160))
def test_a_mails_line_may_break_anywhere(person, length):
    before = "." * length
    for encode, decode in ((quopri.encodestring, quopri.decodestring), (base64.encodebytes, base64.decodebytes)):
        body = Redactor(GIVEN)(encode(f"{before} thanks, {person}".encode()).decode())
        assert decode(body.encode()).decode() == f"{before} thanks, {PEOPLE[person]}"


@pytest.fixture
def stored(tmp_path):
    source = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
today = StateGraph(TypedDict("State", {"data": object})).add_node("greeter", lambda _: None).add_edge(START, "greeter")
"""
    builder = backend(tmp_path, "sqlite:///c.db", source).today

    def store(data, thread_id="t"):
        saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
        builder.compile(saver).invoke({"data": data}, {**thread(thread_id), "metadata": {"rkowalski": "admin"}})

    return store


def test_under_any_key_in_any_type_and_in_the_threads_id(stored):
    customer = UUID(int=7**40)
    data = {"to": "14155550130", "id": "rkowalski", "type": "+14155550120", "phones": ["4155550121", 4155550122]}
    stored(data | {"cv": Path("/home/rkowalski"), "by": {("rkowalski", 1): customer}}, "whatsapp:+14155550130")
    flags = "--thread-id", "whatsapp", "--export", "e.db", "--redact", "rkowalski", str(customer)
    assert call("checkpoint", *flags).code == 0
    saved = SqliteSaver(sqlite3.connect("e.db")).get_tuple(thread("whatsapp:[phone-1]"))
    assert saved.checkpoint["channel_values"]["data"] == {
        "to": "[phone-1]",
        "id": "[text-1]",
        "type": "[phone-2]",
        "phones": ["[phone-3]", 0],
        "cv": Path("/home/[text-1]"),
        "by": {("[text-1]", 1): "[text-2]"},
    }


@pytest.mark.parametrize("text", ["greeter", "GREETER", "channel_values"])
def test_a_text_that_would_stay_leaves_no_file(text, stored):
    stored("Hello.")
    assert call("checkpoint", "--thread-id", "t", "--export", "e.db", "--redact", text).is_refusal(3, repr(text))
    assert not Path("e.db").exists()
