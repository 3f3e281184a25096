"""One command's side of a session. Whatever a live session does not need is imported later, for speed."""

import json
import socket
import time

from _shared.errors import SkillError, Unreadable, WrongCall

from .messages import ONE_SHOT, OPENS, Reply, Request
from .places import Place, project_folder


def perform(request: Request) -> Reply:
    place = Place(request["conversation"], project_folder(request["backend"]))
    operation = request["operation"]
    if operation == "restart":
        from .daemon import start_again

        live = _raising(_ask(place, request) or {})  # a live session ends, and says how it began
        request = start_again(place, request, live.get("recipe"))
    elif operation in OPENS:
        from .daemon import start_session

        start_session(place, request, time.time() + request["ttl"])
    reply = None if operation == "adapters" else _ask(place, request)
    if reply is None:
        from .offline import answer

        reply = answer(place, request)
    return _raising(reply)


def _raising(reply: Reply) -> Reply:
    if "error" in reply:
        raise (WrongCall if reply["code"] == WrongCall.exit_code else SkillError)(*reply["error"])
    return reply


def _ask(place: Place, request: Request) -> Reply | None:
    """None if there is no session, or it ended without a reply."""
    # Time is kept back for the reply to travel, and for `terminate` to use force.
    margin = min(0.4, request["wait"] / 5)
    deadline = request["deadline"] - (margin / 2 if request["operation"] != "terminate" else request["wait"] / 2)
    data = b""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.settimeout(max(0.05, deadline - time.time()))
            connection.connect(str(place.socket))
            connection.sendall(json.dumps({**request, "deadline": deadline - margin / 2}).encode() + b"\n")
            while not data.endswith(b"\n") and (part := connection.recv(1 << 16)):
                data += part
        except TimeoutError:
            if request["operation"] in ("launch", "attach"):
                from .offline import still_starting

                return still_starting(place, request)
            if request["operation"] in ONE_SHOT:  # its session ends as this connection closes
                raise Unreadable("there was no answer within --wait", "raise --wait") from None
            if request["operation"] != "terminate":
                raise Unreadable("the session did not answer in time", "raise --wait, or end it: terminate") from None
        except OSError:
            pass
    if not data.endswith(b"\n"):
        return None
    reply: Reply = json.loads(data)
    if reply.get("is_last"):  # do not return while anything of it is still there
        place.becomes_free(request["deadline"] - margin / 2 - time.time())
    return reply
