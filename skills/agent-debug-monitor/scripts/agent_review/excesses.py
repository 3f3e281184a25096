"""Loops, context jumps and blown budgets. Those of one tool are one lead."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from _shared.analysis.findings import Finding
from _shared.analysis.jumps import Jump, find_jumps
from _shared.analysis.loop_records import Level, Loop
from _shared.analysis.loops import loops_at
from _shared.analysis.spending import Share, find_over_budget, has_usage, total_share
from _shared.display.text import counted
from _shared.display.wording import Joined, Text
from _shared.events.coverage import NO_ARGUMENTS
from _shared.times import epoch_seconds

from .leads import Lead, NotChecked, Sighting, Sightings, Weight
from .occasions import Occasions, Tally
from .records import Records
from .turns import all_turns, name_in

_USUAL_SHARE = 0.5  # of the turns that use the tool: that is how it is used, as for polling
_FEWEST_USUAL = 8


def loops(records: Records) -> Iterator[Lead | NotChecked]:
    by_tool: dict[str, list[Loop]] = defaultdict(list)
    for loop in loops_at(records.facts, Level.LOOP):
        by_tool[loop.tool].append(loop)
    for tool, found in by_tool.items():
        longest = found[0]
        hits = (Sighting(loop.run, None, epoch_seconds(loop.first_time)) for loop in found)
        tally = _turns_with(records, None if longest.is_of_nodes else tool).tally(hits)
        tokens = sum(loop.tokens or 0 for loop in found)
        rounds = f"up to {longest.count:,}" if len(found) > 1 else f"{longest.count:,}"
        yield tally.lead(
            kind="loop",
            key=tool,
            weight=Weight.STEADY if _is_usual(tally) else Weight.BROKEN,
            summary=Joined(
                Text("loop: {:.80} {} times in a row ({})", tool, rounds, longest.kind),
                f", {tokens:,} tokens in all" if tokens else None,
            ),
            names=list(map(name_in, longest.cycle or [tool])),
            evidence=[Text("{!r:.120} gave {!r:.140}", longest.arguments, longest.result)],
            skill=records.skill("loops", f"--thread-id={longest.run}"),
        )
    hidden = records.activity.coverage.lacks[NO_ARGUMENTS]
    if hidden and hidden >= records.facts.value("SELECT count(*) FROM calls"):
        yield NotChecked("the source does not record the calls' arguments")


def context_jumps(records: Records) -> Iterator[Lead | NotChecked]:
    facts = records.facts
    if not has_usage(facts):
        yield NotChecked("the source records no usage")
        return
    spent = total_share(facts).counted or 1
    by_tool: dict[str | None, list[Jump]] = defaultdict(list)
    for finding in find_jumps(facts):
        (jump,) = finding.evidence
        by_tool[jump.cause.tool if jump.cause else None].append(jump)
    for tool, jumps in by_tool.items():
        yield _jump_lead(records, tool, jumps, spent)
    if over_budget := find_over_budget(facts):
        yield _budget_lead(records, over_budget, spent)


def _budget_lead(records: Records, over_budget: Sequence[Finding[Share]], spent: int) -> Lead:
    largest = over_budget[0].evidence[0]
    is_usual = len(over_budget) >= max(_FEWEST_USUAL, _USUAL_SHARE * records.thread_count)
    return Lead(
        kind="over budget",
        key="",
        weight=Weight.STEADY if is_usual else Weight.WORSE,
        summary=f"a thread used {largest.counted:,} tokens, {largest.counted / spent:.0%} of all",
        count=len(over_budget),
        usual=f"{len(over_budget):,} of {counted(records.thread_count, 'thread')} are over the budget",
        sightings=[Sighting(finding.threads[0]) for finding in over_budget],
        first_seen=min(filter(None, (epoch_seconds(finding.first_seen) for finding in over_budget)), default=None),
        last_seen=max(filter(None, (epoch_seconds(finding.last_seen) for finding in over_budget)), default=None),
        evidence=[finding.summary for finding in over_budget[:5]],
        skill=records.skill("tokens", f"--thread-id={largest.name}"),
    )


def _jump_lead(records: Records, tool: str | None, jumps: Sequence[Jump], spent: int) -> Lead:
    largest = jumps[0]
    tally = _turns_with(records, tool).tally(Sighting(jump.run, None, epoch_seconds(jump.time)) for jump in jumps)
    carried = sum(jump.carried_tokens for jump in jumps)
    after = Text(" after {:.80}", tool) if tool else None
    cause = largest.cause
    return tally.lead(
        kind="context jump",
        key=tool or "",
        weight=Weight.STEADY if _is_usual(tally) else Weight.WORSE,
        summary=Joined(
            f"a context grew from {largest.before:,} to {largest.after:,} tokens",
            after,
            f"; sent again, such jumps took {carried:,} tokens, {min(1, carried / spent):.0%} of all",
        ),
        names=[tool] if tool else [],
        evidence=[Text("{!r:.140} gave {:,} characters", cause.arguments, cause.characters)] if cause else [],
        skill=records.skill("tokens", f"--thread-id={largest.run}"),
    )


def _turns_with(records: Records, tool: str | None) -> Occasions:
    if tool is None:
        return all_turns(records)
    rows = records.facts.rows("SELECT thread_id, turn, min(time) FROM calls WHERE tool = ? GROUP BY 1, 2", tool)
    return Occasions(records, "such turn", Sightings(rows))


def _is_usual(tally: Tally) -> bool:
    return not tally.onset and tally.share >= _USUAL_SHARE and len(tally.hits) >= _FEWEST_USUAL
