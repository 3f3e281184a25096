"""Claims in an agent's own record: writes that a tool call reported as done, and paths in a final answer."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...analysis.excerpts import moment
from ...errors import WrongCall
from ...events.records import OK, UNKNOWN, ModelCall, Record, ToolCall
from ...settings import Setting, checked_table
from .records import Claim

_RULE: dict[str, Any] = {"path": str, "table": str, "check": str, "operation": str, "key": dict, "values": dict}
_FILE_TOOLS = re.compile(
    r"write|(multi|notebook)?edit|(write|edit|create|save|append|replace|appendto|writeto|replacein)file|filewrite"
    r"|(?P<gone>(delete|remove)file|filedelete)|(?P<editor>strreplace(basededittool|editor))"
)
_DEEPAGENTS = re.compile(r"Updated file /|Successfully replaced \d+ instance")
_ROW_TOOLS = re.compile(r"(insert|update|delete|upsert)(row|record)")
_PATH_KEYS = ("file_path", "path", "filename", "file_name", "filepath", "target_file", "notebook_path", "file")
_MOVE_KEYS = ("source source_path src old_path", "destination destination_path dst new_path")
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?(\n\+.)?", re.MULTILINE)
_REMOVES = re.compile(r"\b(?:rm|mv|unlink)\s")
_ROW_COUNT = re.compile(
    r"(?i)^\W*(?:UPDATE|DELETE|INSERT \d+) (\d{1,12})\b|\b(\d{1,12}) rows?\b|(?:row_?count|affected\w*)\W+(\d{1,12})"
)
_STATEMENT = re.compile(
    r"""\s*(INSERT|UPDATE|DELETE)\s+(?:INTO\s+|FROM\s+)?(?:ONLY\s+)?((?:"[^"]+"|[\w.])+)""", re.IGNORECASE
)
_SQL_TOOLS = re.compile(r".*(sql|query|execute).*")
# A path counts where the sentence says that it was written. One that is only mentioned is no claim.
_PATH = r"(?<![\w/:.@-])((?:~/|\.{0,2}/)?(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z]\w{0,7})(?![\w/(@-]|\.\w)"
_VERB = r"(?:saved|wrote|written|created|generated|exported|updated|stored)"
_QUOTE = r"[\s`'\"*\[:]+"
_WRITTEN = re.compile(
    rf"\b{_VERB}(?:(?: (?:the|a|an|new|file|script))*|(?: [\w-]+){{0,6}} (?:to|in|at|into|as|under)){_QUOTE}{_PATH}"
    rf"|{_PATH}[`'\"*\]]* (?:was|has been|is now) {_VERB}",
    re.IGNORECASE,
)
_DOUBTED = re.compile(
    r"\b(?:not|never|no|unable|failed|cannot|will|would|could|should|can|may|if|once|be|you)\b|n['\u2019]t|['\u2019]ll",
    re.I,
)
_FILE_TYPE = re.compile(
    r"(?i).*\.(md|txt|[ct]sv|jsonl?|ya?ml|toml|xml|html|css|pdf|png|jpg|svg|xlsx|docx|zip|sql|log|py|ts|sh)"
)


class Collector:
    """Of several claims on one file or row only the last is kept: it undid the others."""

    def __init__(self, rules: Mapping[str, Any]) -> None:
        self.rules = {tool: _checked_rule(tool, rule) for tool, rule in rules.items()}
        self.calls = self.replies = 0
        self.failed: Counter[str] = Counter()  # by tool; with those declined or never answered
        self.without_rule: Counter[str] = Counter()
        self._claims: dict[object, Claim] = {}
        self._turns: dict[str, tuple[int, float | None]] = {}
        self._answers: dict[tuple[str, int], list[Claim]] = {}

    def read(self, records: Iterable[Record]) -> None:
        for record in records:
            if self._turns.get(record.run, (None,))[0] != record.turn:
                self._turns[record.run] = record.turn, record.time
            if isinstance(record, ToolCall):
                self.calls += 1
                claims = list(self._of_call(record)) if record.outcome in (OK, UNKNOWN) else None
                if not claims:
                    (self.failed if claims is None else self.without_rule)[record.tool] += 1
                for claim in claims or ():
                    self._add(
                        dataclasses.replace(
                            claim, time=moment(record.time), run=record.run, origin=f"{record.tool} at {record.where}"
                        )
                    )
            elif isinstance(record, ModelCall):
                self.replies += 1
                self._answers.pop((record.run, record.turn), None)
                if record.text and not record.requests and (paths := written_paths(record.text)):
                    when = {"time": moment(record.time), "turn_began": moment(self._turns[record.run][1])}
                    about: dict[str, Any] = {**when, "run": record.run, "origin": f"the final answer at {record.where}"}
                    self._answers[record.run, record.turn] = [
                        Claim("file", path, may_be_old=is_state, **about) for path, is_state in paths.items()
                    ]

    def claims(self) -> list[Claim]:
        """An answer's `report.md` is the `/srv/out/report.md` that a call of the same run wrote."""
        written = {
            (it.run, "/".join(parts[at:]))
            for it in self._claims.values()
            for parts in [it.subject.split("/")]
            for at in range(len(parts))
        }
        answers = [
            it
            for claims in self._answers.values()
            for it in claims
            if (it.run, it.subject.removeprefix("./")) not in written
        ]
        return [*self._claims.values(), *answers]

    def _add(self, claim: Claim) -> None:
        identity = (claim.subject, repr(sorted(claim.key.items()))) if claim.kind == "file" or claim.key else object()
        earlier = self._claims.get(identity)
        if not (earlier and earlier.time and claim.time and earlier.time > claim.time):
            self._claims[identity] = claim

    def _of_call(self, call: ToolCall) -> Iterator[Claim]:
        arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
        bare = call.tool.rpartition("__")[2]
        if (rule := self.rules.get(call.tool, self.rules.get(bare))) is not None:
            yield from _by_rule(rule, arguments) if rule else ()
            return
        name = re.sub(r"[\W_]", "", bare.lower())
        path = next((arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)), None)
        if (tool := _FILE_TOOLS.fullmatch(name)) and path:
            if not (tool["editor"] and arguments.get("command") == "view") and not arguments.get("dryRun"):
                is_empty = any(arguments.get(key) == "" for key in ("content", "contents", "text", "file_text"))
                operation, is_virtual = "delete" if tool["gone"] else "write", bool(_DEEPAGENTS.match(str(call.result)))
                yield Claim("file", path, operation, may_be_empty=is_empty, may_be_virtual=is_virtual)
        elif name == "applypatch":
            for action, old, new, has_lines in _PATCHED.findall("\n".join(map(str, arguments.values()))):
                yield from [Claim("file", old.strip(), "delete")] if new or action == "Delete" else ()
                if action != "Delete":
                    yield Claim("file", (new or old).strip(), may_be_empty=action == "Add" and not has_lines)
        elif name in ("movefile", "renamefile"):
            old, new = (next((arguments[key] for key in keys.split() if key in arguments), None) for keys in _MOVE_KEYS)
            if isinstance(old, str) and isinstance(new, str):
                yield from (Claim("file", old, "delete"), Claim("file", new, "move", may_be_empty=True))
        elif (tool := _ROW_TOOLS.fullmatch(name)) and isinstance(arguments.get("table"), str):
            key, values = (
                _first_object(arguments, *keys)
                for keys in (("key", "where", "match"), ("values", "data", "row", "set"))
            )
            key = key or ({"id": arguments["id"]} if "id" in arguments else {})
            yield Claim("row", arguments["table"], tool[1].replace("upsert", "write"), key, values)
        elif _SQL_TOOLS.match(name) and (
            found := _STATEMENT.match(str(arguments.get("sql") or arguments.get("query")))
        ):
            is_upsert = re.search(r"(?i)\bON\s+CONFLICT\b", found.string)
            count = _ROW_COUNT.search(str(call.result)[:200])
            rows = int(count[count.lastindex or 0]) if count and "returning" not in found.string.lower() else None
            yield Claim("row", found[2], "write" if is_upsert else found[1].lower(), rows=rows)
        elif _REMOVES.search(command := str(arguments.get("command") or arguments.get("cmd"))[:5000]):
            for identity, it in self._claims.items():
                if it.kind == "file" and it.run == call.run and Path(it.subject).name in command:
                    self._claims[identity] = dataclasses.replace(it, may_be_gone=True)


def written_paths(answer: str) -> dict[str, bool]:
    """Each with whether the sentence is in the present tense."""
    paths: dict[str, bool] = {}
    for sentence in re.split(r"(?<=[.!?;])\s+|\n", answer[:20_000]):
        for found in _WRITTEN.finditer(sentence[:1000]):
            path = found[1] or found[2]
            is_path = _FILE_TYPE.fullmatch(path) or re.match(r"[\w~.]?[\w-]*/", path)
            if is_path and not _DOUBTED.search(sentence[: found.start()]):
                is_present = bool(re.search(r"\b(?:is|are|gets?) $", sentence[: found.start()]))
                paths[path] = is_present and paths.get(path, True)
    return paths


def _checked_rule(tool: str, rule: Any) -> dict[str, Any]:
    if rule is False:
        return {}
    found = checked_table(Setting(rule, f"claims.tools.{tool}", Path()), _RULE)
    if len(found.keys() & {"path", "table", "check"}) != 1:
        raise WrongCall(f"claims.tools.{tool} does not say what it writes", "give it one of path, table and check")
    return found


def _by_rule(rule: Mapping[str, Any], arguments: Mapping[str, Any]) -> Iterator[Claim]:
    """A rule maps each column, or each of a check's parameters, to the argument that holds its value."""
    key, values = ({name: arguments.get(it) for name, it in rule.get(part, {}).items()} for part in ("key", "values"))
    values, operation = (
        {name: it for name, it in values.items() if it is not None},
        rule.get("operation", "write").lower(),
    )
    if "table" in rule:
        yield Claim("row", rule["table"], operation, key, values)
    elif "check" in rule:
        yield Claim("message", rule["check"], values=values if "values" in rule else arguments)
    else:
        yield Claim("file", str(arguments.get(rule["path"]) or ""), operation)


def _first_object(arguments: Mapping[str, Any], *keys: str) -> Mapping[str, Any]:
    return next((arguments[key] for key in keys if isinstance(arguments.get(key), dict)), {})
