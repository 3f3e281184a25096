"""Watching where a log point cannot: the program stops as a function begins and ends, is read, and goes on."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .adapters.go import parameters_in
from .adapters.lldb import STEP_OUT_LATER, returned_in, run_command
from .breakpoints import Breakpoint
from .hit_table import NOT_RETURNED, RETURN, Cell, Run, Table
from .inspection import Inspector
from .protocol import Message, Refused
from .session import Stop

_NO_VALUE = Cell("(no value given)")
_NOT_SEEN = Cell("(not seen)")
_LONGEST_FUNCTION = 5000  # instructions


@dataclass
class _Call:
    function: str
    depth: int  # grows with the stack
    table: Table
    hit: Run


class Calls:
    """For any adapter: the values where it stops, and nothing of how a call ends."""

    def __init__(self, look: Inspector, table_if_wanted: Callable[[Breakpoint, Cell | None], Table | None]) -> None:
        """`table_if_wanted` is given the value of the breakpoint's condition."""
        self.look = look
        self.session = look.session
        self.table_if_wanted = table_if_wanted
        self._open: dict[int, list[_Call]] = defaultdict(list)  # by thread

    def take(self, stop: Stop) -> bool:
        """Whether the stop was for a watch. Then the program runs again."""
        if not self._is_ours(stop):
            return False
        for breakpoint in self._watched_at(stop.frames[0]):
            if table := self._table(breakpoint, stop.frames[0]):
                arguments = self._variables(stop.frames[0]) if breakpoint.function else {}
                table.add(arguments | self._expressions(breakpoint, stop.frames[0]))
        self.session.resume("continue", stop.thread)
        return True

    def _is_ours(self, stop: Stop) -> bool:
        if stop.reason == "breakpoint" and stop.frames:
            return not any(each.stops for each in self.session.placing.at(stop.frames[0]))
        return stop.reason in ("step", "instruction breakpoint") and bool(stop.frames)

    def _watched_at(self, frame: Message) -> list[Breakpoint]:
        placing = self.session.placing
        return [each for each in placing.at(frame) if each.is_watched and not placing.is_watched_by_log(each)]

    def _table(self, breakpoint: Breakpoint, frame: Message) -> Table | None:
        condition = self._evaluate(breakpoint.test, frame) if breakpoint.condition else None
        return self.table_if_wanted(breakpoint, condition)

    def _begin(self, thread: int, frame: Message, depth: int, arguments: dict[str, Cell]) -> bool:
        """Whether any watch wants the call. Those as deep that are still open were left by a panic or a jump."""
        calls = self._open[thread] = [call for call in self._open[thread] if call.depth < depth]
        before = len(calls)
        for breakpoint in self._watched_at(frame):
            if table := self._table(breakpoint, frame):
                hit = table.add(arguments | self._expressions(breakpoint, frame) | {RETURN: NOT_RETURNED})
                calls.append(_Call(frame["name"], depth, table, hit))
        return len(calls) > before

    def _end(self, thread: int, depth: int, value_of: Callable[[str], Cell]) -> None:
        """Of the calls at that depth or deeper, the outermost has returned."""
        left = [call for call in self._open[thread] if call.depth >= depth]
        self._open[thread] = [call for call in self._open[thread] if call.depth < depth]
        for call in left:
            if call.depth == left[0].depth:
                call.table.end_call(call.hit, value_of(call.function))

    def _top_frame(self, stop: Stop, thread: int) -> Message:
        return stop.frames[0] if thread == stop.thread else self.look.stack(thread, 0, 1)[0][0]

    def _variables(self, frame: Message) -> dict[str, Cell]:
        scopes = self.look.scopes(frame)
        listed = self.look.ask("variables", {"variablesReference": scopes[0]["variablesReference"]}) if scopes else {}
        return {item["name"]: Cell(item["value"], item.get("type")) for item in listed.get("variables", ())}

    def _expressions(self, breakpoint: Breakpoint, frame: Message) -> dict[str, Cell]:
        return {expression: self._evaluate(expression, frame) for expression in breakpoint.expressions or ()}

    def _number(self, expression: str, frame: Message) -> int:
        if (cell := self._evaluate(expression, frame)).is_error:
            raise Refused(cell.text)
        return int(cell.text, 0)

    def _evaluate(self, expression: str, frame: Message) -> Cell:
        try:
            answer = self.look.ask("evaluate", {"expression": expression, "frameId": frame["id"], "context": "watch"})
        except Refused as refusal:
            return Cell(" ".join(self.look.adapter.evaluation_error(str(refusal)).split()), is_error=True)
        return Cell(answer["result"], answer.get("type"))


class GoCalls(Calls):
    """Delve gives no return value after a step. But at a return instruction, the results are among the variables."""

    def __init__(self, look: Inspector, table_if_wanted: Callable[[Breakpoint, Cell | None], Table | None]) -> None:
        super().__init__(look, table_if_wanted)
        self._entries: set[int] = set()  # addresses
        self._returns: set[int] = set()
        self._results: dict[str, list[str]] = {}  # their names, by function

    def take(self, stop: Stop) -> bool:
        if not self._is_ours(stop):
            return False
        is_entry = stop.reason == "breakpoint" and self._watched_at(stop.frames[0])
        if is_entry and _address(stop.frames[0]) not in self._entries:
            self._learn(stop.frames[0])
        for thread in self._stopped_goroutines(stop):
            frame = self._top_frame(stop, thread)
            if _address(frame) in self._entries | self._returns and frame["name"] in self._results:
                self._read(thread, frame)
        self.session.resume("continue", stop.thread)
        return True

    def _stopped_goroutines(self, stop: Stop) -> list[int]:
        """Delve reports one, though others that were running may be at a breakpoint too."""
        everyone = self.look.ask("threads", {})["threads"]
        running = [
            each["id"] for each in everyone if any(f"] {name} (Thread" in each["name"] for name in self._results)
        ]
        return list(dict.fromkeys([stop.thread, *running]))

    def _read(self, goroutine: int, frame: Message) -> None:
        depth = -self._number("runtime.frameoff", frame)
        variables = self._variables(frame)
        results = self._results[frame["name"]]
        if _address(frame) in self._entries:
            self._begin(
                goroutine, frame, depth, {name: cell for name, cell in variables.items() if name not in results}
            )
            return
        cells = [variables.get(f"({name})") or variables.get(name, _NO_VALUE) for name in results]  # () if shadowed
        together = Cell(f"({', '.join(cell.text for cell in cells)})")
        self._end(goroutine, depth, lambda _: cells[0] if len(cells) == 1 else together)

    def _learn(self, frame: Message) -> None:
        """Where a function returns, and which of its variables are results."""
        self._entries.add(_address(frame))
        lines = Path(frame["source"]["path"]).read_text(errors="replace").splitlines()
        parameters = parameters_in("\n".join(lines[frame["line"] - 1 :]))
        names = self._variables(frame)
        self._results[frame["name"]] = [name for name in names if name not in parameters and name[:2] != "~p"]
        asked = {"memoryReference": frame["instructionPointerReference"], "instructionCount": _LONGEST_FUNCTION}
        for instruction in self.look.ask("disassemble", asked)["instructions"]:
            if re.search(r"^INT\b|^\?|^invalid|runtime\.morestack", instruction["instruction"]):  # the function's end
                break
            if instruction["instruction"].startswith("RET"):
                self._returns.add(int(instruction["address"], 16))
        wanted = [{"instructionReference": hex(address)} for address in self._returns]
        self.look.ask("setInstructionBreakpoints", {"breakpoints": wanted})


class LldbCalls(Calls):
    """It steps out of each call. lldb keeps such a step while the thread stops deeper down, and then finishes it."""

    def take(self, stop: Stop) -> bool:
        if not self._is_ours(stop):
            return False
        entered = []
        threads = run_command(self.look.ask, "thread list", stop.frames[0])
        for listing in re.split(r"(?m)^[* ] (?=thread #)", threads)[1:]:
            found = re.match(
                r"(?s)thread #(\d+): tid = (\w+),.*stop reason = (step out|\w+ thread plan|breakpoint)", listing
            )
            if found and self._read(stop, int(found[2], 0), found[1], None if found[3] == "breakpoint" else listing):
                entered.append(int(found[2], 0))
        for thread in entered[1:]:
            said = run_command(
                self.look.ask, f"script exec({STEP_OUT_LATER!r}); step_out_later({thread})", stop.frames[0]
            )
            if "error" in said.lower():  # an lldb without Python
                self._end(thread, self._open[thread][-1].depth, lambda _: _NOT_SEEN)
        self.session.resume("stepOut" if entered else "continue", entered[0] if entered else stop.thread)
        return True

    def _read(self, stop: Stop, thread: int, index: str, stepped_out: str | None) -> bool:
        """Whether the thread has entered a call that is wanted."""
        frame = self._top_frame(stop, thread)
        depth = -self._number("$sp", frame)
        if stepped_out:
            self._end(thread, depth + 1, lambda function: _returned(stepped_out, function))
        if stepped_out or not self._watched_at(frame):
            return False
        run_command(self.look.ask, f"thread select {index}", frame)
        names = re.findall(r"(?m)^\(.*?\) (\w+) =", run_command(self.look.ask, "frame variable --no-locals", frame))
        variables = self._variables(frame)
        return self._begin(thread, frame, depth, {name: variables[name] for name in names if name in variables})


def _returned(listing: str, function: str) -> Cell:
    item = returned_in(listing, function)
    return Cell(item["value"], item["type"]) if item else _NO_VALUE


def _address(frame: Message) -> int:
    return int(frame["instructionPointerReference"], 16)


CALLS: dict[str, type[Calls]] = {"go": GoCalls, "lldb": LldbCalls}
