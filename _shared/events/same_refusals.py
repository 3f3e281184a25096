"""A name whose every call got the same refusal is no tool, although no pattern knows the runtime's words."""

import dataclasses
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from .forms import value_of
from .records import DECLINED, ERROR, OK, Event, Note, Refusal
from .runtimes.table import result_row
from .threads import Thread

_SHORT = 300  # characters
_NAME = "\0"  # in the place of the name
_MOST_HELD = 500  # threads
_TOOL_WORDS = ("tool", "function", "capability", "handler", "operation")
_SPEAKS_OF_TOOLS = re.compile(rf"(?i)\b(?:{'|'.join(_TOOL_WORDS)})s?\b")
_DENIES = re.compile(
    r"(?i)\b(?:no|not|none|nothing|nobody|never|cannot|missing|absent|lacks?|beyond|outside|invalid|unknown"
    r"|unrecogni[sz]ed|unregistered|unsupported|undefined|unimplemented|unlisted"
    r"|nonexistent|refus\w+|retired|sorry|kein\w*|nicht|unbekannt\w*|pas|aucune?|inconnue?|non|não|desconoc\w+|geen"
    r"|niet|нет|не)\b|n't\b|[不未没沒無无]|ない|ません"
)
# A refusal says that nothing was tried. These tell of a tool that exists: it ran, or a check before it did.
_TELLS_OF_A_RUN = re.compile(
    r"(?i)\b(?:ok|done|ran|sent|saved|got|says|[45]\d\d|down|times?|timed|timeout|later|args?|found no(?:thing)?)\b"
    r"|succe|complet|finish|execut|return|result|match|output|queued|start|accept|record|transferr|handed|unchanged"
    r"|fail|rais|exception|\werror|temporar|connect|argument|param|requir|approv|permi|allow|authori|limit|config"
)


class SameRefusals:
    """It takes all calls of a name to tell, so a thread with a suspect is held back until the others are read."""

    def __init__(self) -> None:
        self._answers: dict[str, str] = {}  # of the suspects: the one answer that each has got, without its name
        self._calls: Counter[str] = Counter()
        self._known_to_exist: set[str] = set()
        self._held: deque[Thread] = deque()

    def know(self, tools: Iterable[str]) -> None:
        """The `working_tools` of a thread that has no suspect."""
        for name in tools:
            self._known_to_exist.add(name)
            self._answers.pop(name, None)

    def add(self, thread: Thread) -> Iterator[Thread]:
        """Gives the threads that are not held back, or no longer."""
        self._count(thread)
        if any(call.name in self._answers for call in thread.tool_calls):
            self._held.append(thread)
        else:
            yield thread
        if len(self._held) > _MOST_HELD:
            yield self._mark(self._held.popleft())

    def rest(self, others: Iterable[Thread]) -> Iterator[Thread]:
        """`others` are read only if there is a suspect, and only to compare with."""
        for other in others if self._held else ():
            self._count(other)
        return map(self._mark, self._held)

    def _count(self, thread: Thread) -> None:
        for name, answer in _answers_in(thread):
            is_suspect = answer is not None and name not in self._known_to_exist
            if is_suspect and self._answers.setdefault(name, answer or "") == answer:
                self._calls[name] += 1
            else:
                self.know([name])

    def _mark(self, thread: Thread) -> Thread:
        unknown = {name for name in {call.name or "" for call in thread.tool_calls} if self._is_unknown(name)}
        refused = {call.seq for call in thread.tool_calls if call.name in unknown and call.outcome in (OK, ERROR)}
        events = (
            event._replace(outcome=ERROR, refusal=Refusal(event.name or "", "tool")) if event.seq in refused else event
            for event in thread.events
        )
        return dataclasses.replace(thread, events=tuple(events))

    def _is_unknown(self, name: str) -> bool:
        """Words that deny nothing are a refusal only by contrast: several names get them, and other tools do not."""
        answer = self._answers.get(name)
        if answer is None:
            return False
        names = [other for other, same in self._answers.items() if same == answer]
        if not _DENIES.search(answer):
            return len(names) > 1 and bool(self._known_to_exist) and not answer.startswith(_NAME)
        says_it_outright = _NAME in answer and _SPEAKS_OF_TOOLS.search(answer) is not None
        return says_it_outright or sum(self._calls[other] for other in names) > 1


def working_tools(thread: Thread) -> tuple[str, ...] | None:
    """The names that it shows to be tools. None if it has a suspect, which only other threads can decide."""
    answers = list(_answers_in(thread))
    if any(answer is not None for _, answer in answers):
        return None
    return tuple(dict.fromkeys(name for name, _ in answers))


def _answers_in(thread: Thread) -> Iterator[tuple[str, str | None]]:
    for call in thread.tool_calls:
        if call.name and call.outcome in (OK, ERROR, DECLINED):
            yield call.name, _words_about_the_call(call, call.name)


def _words_about_the_call(call: Event, name: str) -> str | None:
    """The result without the name, if it is a few words that name the tool, or deny that there is one."""
    if call.refusal or call.outcome == DECLINED or Note.RAISED in call.notes or result_row(call.result):
        return None
    text = _text_of(call.result)
    if text is None or len(text) > _SHORT:
        return None
    lower = text.lower()
    if name not in text and not any(word in lower for word in _TOOL_WORDS):  # as for nearly every call
        return None
    # A name that is a plain word, such as `refund`, also stands in what that tool has to say.
    quoted = re.escape(name)
    as_name = rf"['\"`]{quoted}['\"`]|(?<=: ){quoted}\.?$" if name.isalpha() else rf"(?<![\w-]){quoted}(?![\w-])"
    words, times_named = re.subn(as_name, _NAME, text)
    is_signed = words.startswith(f"{_NAME}:")  # as in "check_fraud: no issues"
    is_about_the_call = (times_named > 0 and not is_signed) or _denies_a_tool(words, name)
    return words if is_about_the_call and not _TELLS_OF_A_RUN.search(words) else None


def _denies_a_tool(text: str, name: str) -> bool:
    """`find_function` may well answer "Function not found"."""
    noun = _SPEAKS_OF_TOOLS.search(text)
    return noun is not None and noun[0].lower().rstrip("s") not in name.lower() and _DENIES.search(text) is not None


def _text_of(result: object) -> str | None:
    value = value_of(result)
    if isinstance(value, dict):
        value = value.get("error") or (next(iter(value.values())) if len(value) == 1 else None)
    return value if isinstance(value, str) else None
