"""What several views say in the same words."""

from collections import Counter
from collections.abc import Sequence

from _shared.checkpoints.records import Checkpoint, ThreadSummary
from _shared.display.wording import Line, Listed, Text, Verbatim
from _shared.events.records import Status
from _shared.times import timestamp


def title(checkpoint: Checkpoint) -> Line:
    return Text("checkpoint @ {}", timestamp(checkpoint.time))


def id_and_step(checkpoint: Checkpoint) -> Line:
    return Verbatim(checkpoint.id if checkpoint.step is None else f"{checkpoint.id} (step {checkpoint.step})")


def nodes(names: Sequence[str]) -> Line:
    return Listed(name if count == 1 else Text("{} x{}", name, count) for name, count in Counter(names).items())


def outcome(thread: ThreadSummary) -> Line:
    status = thread.status if thread.step is None else f"{thread.status} after step {thread.step}"
    if thread.detail:
        return Text("{}: {:.200}", status, thread.detail)
    if thread.waiting_joins:
        return Text("{}, but {}", status, Listed(map(str, thread.waiting_joins), 200, "; "))
    if thread.status in (Status.NO_OUTCOME, Status.RUNNING) and thread.next:
        return Text("{}, next: {}", status, nodes(thread.next))
    return status
