"""What was spent, as a report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from _shared import times
from _shared.activity.sources import Activity
from _shared.analysis.bad_stops import bad_stops_field
from _shared.analysis.facts import Facts
from _shared.analysis.jumps import Cause, Jump
from _shared.analysis.spending import Rate, Share, has_usage
from _shared.analysis.splits import values_field
from _shared.checks.releases import GitHistory, began_with_part, by_release_parts
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted, sparkline
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import Unreadable
from _shared.events.usage import Usage

from .collect import Budget, ContextSizes, Cost, Spending, SpendingShift

_COLUMNS = "calls, input, cache read, cache write, output, input cost + output cost"
_SERIES = 6  # of one shift


def report_of(spent: Spending, facts: Facts, activity: Activity, form: Form, history: GitHistory) -> Report:
    origin = history.with_warnings(activity.about())
    if form.check and not has_usage(facts):
        raise Unreadable(f"nothing to check: {origin['source']} has no usage", "check the source and --since")
    is_fast = spent.rate is not None and (spent.rate.over_baseline or spent.rate.over_ceiling)
    is_crossed = bool(spent.budget.over_count or spent.flagged_jumps or is_fast)
    return Report(spent, _parts(spent, facts), origin, check_code=int(is_crossed), unknown=activity.doubt())


def _parts(spent: Spending, facts: Facts) -> Iterator[Part]:
    calls = f"{spent.model_calls:,} in {counted(spent.run_count, 'thread')}"
    recorded = f"{calls}, {spent.calls_without_usage:,} with no usage"
    yield Field("model calls", recorded if spent.model_calls else "no model call is recorded")
    yield Field("tokens", str(_usage(spent.tokens)))
    if spent.on_tool_results:
        yield Field("  of them other agents', stored on tool results", str(_usage(spent.on_tool_results)))
    yield Field("cost", _cost(spent.cost))
    yield bad_stops_field(facts)
    if spent.by_key:
        yield _shares(Text("by {:.40}", spent.by_key), spent.by, spent, _named)
        yield values_field(facts)
        yield from by_release_parts(spent.releases)
    if not has_usage(facts):
        yield Field("budget, rate and jumps", "unknown, with no usage to go by")
        return
    yield Field("shifts", "unknown, with too few turns to go by" if spent.shift_count is None else spent.shift_count)
    yield Rows([_shift(shift) for shift in spent.shifts], spent.shift_count)
    yield _budget(spent.budget)
    yield from _jumps(spent)
    if spent.rate is None:
        yield Field("tokens an hour", "unknown, with no times to go by")
    else:
        yield from _rate(spent.rate, spent.factor)
    yield "context size, call by call:"
    yield Rows([_context(context) for context in spent.contexts])
    yield _shares("by thread", spent.runs, spent, Id)
    yield _shares("by model", spent.models, spent, _named)
    yield _shares("by agent", spent.agents, spent, _named)


def _usage(counts: Mapping[str, int | None]) -> Usage:
    return Usage(counts["input"], counts["cache_read"], counts["cache_write"], counts["output"])


def _cost(cost: Cost) -> Line:
    known = f"input {_money(cost.input)}, output {_money(cost.output)} ({'; '.join(cost.priced_by)})"
    if not cost.calls_without_price:
        return "unknown" if cost.input is None else known
    models = Listed((Text("{:.60}: {}", model, why) for model, why in cost.unknown.items()), 200)
    return Joined(
        None if cost.input is None else f"at least {known}; ",
        Text("unknown for {} ({}); --price gives one", counted(cost.calls_without_price, "call"), models),
        Text(", or: {}", cost.install_command) if cost.install_command else None,
    )


def _shift(shift: SpendingShift) -> Section:
    """Each measure is shown once before any is shown for a second agent."""
    first = shift.series[0]
    earlier: Counter[str] = Counter()
    ranks = {}
    for figures in shift.series:
        ranks[figures] = earlier[figures.measure]
        earlier[figures.measure] += 1
    shown = sorted(shift.series, key=ranks.__getitem__)[:_SERIES]
    lines = [Text("    {}", figures.line()) for figures in shift.series if figures in shown]
    parts: list[Part] = [Text("  {}:", first.when()), *lines]
    if len(shown) < len(shift.series):
        parts.append(f"    … {len(shift.series) - len(shown):,} more; --json has all")
    parts += [Text("    {}", change.line()) for change in shift.changed]
    return Section(None, [*parts, began_with_part(shift.began_with)] if shift.began_with else parts)


def _budget(budget: Budget) -> Field:
    label = f"over the budget of {budget.limit:,} a thread (cache reads not counted)"
    if not budget.over_count:
        return Field(label, None)
    threads = Listed(Text("{} ({:,})", Id(share.name or ""), share.counted) for share in budget.over)
    return Field(label, Text("{}: {}", counted(budget.over_count, "thread"), threads))


def _jumps(spent: Spending) -> Iterator[Part]:
    """Beside a flagged one, a jump under a tenth of the limit is not worth its lines."""
    yield Field(f"context jumps from {spent.flag_jumps_from:,}", spent.flagged_jumps)
    shown = [jump for jump in spent.jumps if not spent.flagged_jumps or 10 * jump.tokens >= spent.flag_jumps_from]
    yield Rows([_jump(jump) for jump in shown], spent.flagged_jumps, noun="more jumps")


def _jump(jump: Jump) -> Section:
    growth = f"+{jump.tokens:,} ({jump.before:,} to {jump.after:,}) at call {jump.call:,}"
    carried = f"{jump.carried_tokens:,} input tokens, cost {_money(jump.carried_cost)}"
    parts = [
        Field("  flagged" if jump.flagged else "  largest", Text("{} of {}", growth, _who(jump.run, jump.agent))),
        Field("    largest result before it", _cause(jump.cause) if jump.cause else "none recorded"),
        Field(f"    carried in {counted(jump.carried_calls, 'call')}", carried),
    ]
    return Section(None, parts)


def _cause(cause: Cause) -> Line:
    arguments = "…" if cause.arguments is None else Text("{!r:.120}", cause.arguments)
    where = Text(" at {:.200}", cause.where) if cause.where else None
    return Joined(Text("{:.80}({}), {:,} characters", cause.tool, arguments, cause.characters), where)


def _rate(rate: Rate, factor: float) -> Iterator[Field]:
    ceiling = f"{'over' if rate.over_ceiling else 'within'} the ceiling of {rate.ceiling:,}"
    last_hour = f"{rate.last_hour:,} up to {times.timestamp(rate.now)}"
    yield Field("tokens an hour", f"{last_hour}, {ceiling}; busiest {rate.busiest_hour:,}")
    yield Field("last 30 minutes", f"{rate.last_30_minutes:,}, {_against_the_baseline(rate, factor)}")
    idle = "" if rate.last_hour else f" (last call {times.timestamp(rate.last_call)}; --now last measures up to it)"
    yield Field("last 24 hours", f"{sparkline(rate.hours)}{idle}")


def _against_the_baseline(rate: Rate, factor: float) -> str:
    if not rate.last_30_minutes:
        return "so there is nothing to compare with the baseline"
    windows = counted(rate.baseline_windows, "earlier active half hour")
    if rate.baseline is None:
        return f"baseline unknown ({windows})"
    return f"{'over' if rate.over_baseline else 'within'} {factor:g}x the baseline of {rate.baseline:,} ({windows})"


def _context(context: ContextSizes) -> Line:
    sizes = context.sizes
    growth = f"{sizes[0]:,} to {sizes[-1]:,}, peak {max(sizes):,}, {counted(len(sizes), 'call')}"
    return Text("  {} {}: {}", sparkline(sizes), growth, _who(context.run, context.agent))


def _shares(title: Line, shares: Sequence[Share], spent: Spending, name_of: Callable[[str], Line]) -> Part:
    other_calls = spent.model_calls - sum(share.calls for share in shares)
    if len(shares) == 1 and not other_calls:
        return Field(title, Text("all in {:.200}", shares[0].name or "one that is not named"))
    rows = [_share(share, "not named" if share.name is None else name_of(share.name)) for share in shares]

    def gap(places: range, way_to_more: str) -> Line:
        calls = other_calls + sum(share.calls for share in shares[places.start :])
        return f"  … {counted(calls, 'call')} in others; {way_to_more}"

    total = len(rows) + 1 if other_calls else len(rows)
    return Section(None, [Text("{} ({}):", title, _COLUMNS), Rows(rows, total, gap=gap)])


def _share(share: Share, name: Line) -> Line:
    counts = (share.input, share.cache_read, share.cache_write, share.output)
    columns = " ".join(("?" if count is None else f"{count:,}").rjust(11) for count in counts)
    cost = "unknown" if share.input_cost is None else f"{_money(share.input_cost)} + {_money(share.output_cost)}"
    at_least = "at least " if share.calls_without_price and share.input_cost else ""
    return Text("  {:>5,} {}  {}{}  {}", share.calls, columns, at_least, cost, name)


def _named(name: str) -> Line:
    return Text("{:.80}", name)


def _who(thread_id: str, agent: str | None) -> Line:
    return Text("{} ({:.60})", Id(thread_id), agent) if agent else Id(thread_id)


def _money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:,.4f}"
