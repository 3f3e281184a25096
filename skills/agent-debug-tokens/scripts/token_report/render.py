"""The report as lines."""

from collections.abc import Iterator, Sequence

from _shared import times
from _shared.analysis.spending import Jump
from _shared.display import Display
from _shared.display.text import counted, listed, sparkline
from _shared.events.usage import Usage

from .reports import Cost, Report, Share


def token_lines(report: Report, display: Display) -> list[str]:
    has_usage = report.model_calls > report.calls_without_usage
    lines = [
        f"model calls: {report.model_calls:,} in {counted(report.run_count, 'thread')}, "
        f"{report.calls_without_usage:,} with no usage",
        f"tokens: {Usage(**report.tokens)}",
        f"cost: {_cost(report.cost, display)}",
    ]
    if not has_usage:
        return [*lines, "budget, rate and jumps: unknown, with no usage to go by"]
    over = listed([f"{it.name[:200]!r} ({it.counted:,})" for it in report.budget.over])
    more = f"{counted(report.budget.over_count, 'thread')}: " if report.budget.over_count else ""
    lines.append(f"over the budget of {report.budget.limit:,} a thread (cache reads not counted): {more}{over}")
    lines.append(f"context jumps from {report.flag_jumps_from:,}: {report.flagged_jumps or 'none'}")
    worth_a_line = [it for it in report.jumps if not report.flagged_jumps or 10 * it.tokens >= report.flag_jumps_from]
    lines += [line for jump in worth_a_line for line in _jump_lines(jump, display)]
    lines += _rate_lines(report)
    lines.append("context size, call by call:")
    for it in report.contexts:
        sizes = f"{it.sizes[0]:,} to {it.sizes[-1]:,}, peak {max(it.sizes):,}, {counted(len(it.sizes), 'call')}"
        lines.append(f"  {sparkline(it.sizes)} {sizes}: {_who(it.run, it.agent, display)}")
    for title, shares in (("thread", report.runs), ("model", report.models), ("agent", report.agents)):
        lines += _share_lines(title, shares, report.model_calls, display)
    return lines


def value_lines(report: Report, display: Display) -> list[str]:
    return _share_lines(display.text(report.by_key or "", 40), report.by, report.model_calls, display)


def _share_lines(title: str, shares: Sequence[Share], calls: int, display: Display) -> list[str]:
    rest = calls - sum(it.calls for it in shares)
    if len(shares) == 1 and not rest:
        return [f"by {title}: all in {display.text(shares[0].name or 'one that is not named', 200)}"]
    lines = [f"by {title} (calls, input, cache read, cache write, output, input cost + output cost):"]
    for it in shares:
        is_id = title == "thread" and it.name is not None
        lines.append(_share_line(it, repr(it.name[:200]) if is_id else display.text(it.name or "not named", 80)))
    return lines + ([f"  … {counted(rest, 'call')} in others; raise --limit"] if rest else [])


def _money(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.{2 if amount >= 0.1 else 4}f}"


def _cost(cost: Cost, display: Display) -> str:
    known = f"input {_money(cost.input)}, output {_money(cost.output)} ({'; '.join(cost.priced_by)})"
    if not cost.calls_without_price:
        return "unknown" if cost.input is None else known
    models = listed([f"{display.text(model, 60)}: {why}" for model, why in cost.unknown.items()], 200)
    remedy = "--price gives one" + (f", or: {cost.install_command}" if cost.install_command else "")
    unknown = f"unknown for {counted(cost.calls_without_price, 'call')} ({models}); {remedy}"
    return unknown if cost.input is None else f"at least {known}; {unknown}"


def _rate_lines(report: Report) -> Iterator[str]:
    if (rate := report.rate) is None:
        yield "tokens an hour: unknown, with no times to go by"
        return
    ceiling = f"{'over' if rate.over_ceiling else 'within'} the ceiling of {rate.ceiling:,}"
    yield (
        f"tokens an hour: {rate.last_hour:,} up to {times.timestamp(rate.now)}, "
        f"{ceiling}; busiest {rate.busiest_hour:,}"
    )
    windows = counted(rate.baseline_windows, "earlier active half hour")
    verdict = f"baseline unknown ({windows})"
    if not rate.last_30_minutes:
        verdict = "so there is nothing to compare with the baseline"
    elif rate.baseline is not None:
        verdict = (
            f"{'over' if rate.over_baseline else 'within'} {report.factor:g}x "
            f"the baseline of {rate.baseline:,} ({windows})"
        )
    yield f"last 30 minutes: {rate.last_30_minutes:,}, {verdict}"
    idle = "" if rate.last_hour else f" (last call {times.timestamp(rate.last_call)}; --now last measures up to it)"
    yield f"last 24 hours: {sparkline(rate.hours)}{idle}"


def _jump_lines(jump: Jump, display: Display) -> Iterator[str]:
    growth = f"+{jump.tokens:,} ({jump.before:,} to {jump.after:,}) at call {jump.call:,}"
    yield f"  {'flagged' if jump.flagged else 'largest'}: {growth} of {_who(jump.run, jump.agent, display)}"
    if cause := jump.cause:
        arguments = "…" if cause.arguments is None else display.preview(cause.arguments, 120)
        where = f" at {display.text(cause.where, 200)}" if cause.where else ""
        yield (
            f"    largest result before it: {display.text(cause.tool, 80)}({arguments}), "
            f"{cause.characters:,} characters{where}"
        )
    else:
        yield "    largest result before it: none recorded"
    yield (
        f"    carried in {counted(jump.carried_calls, 'call')}: {jump.carried_tokens:,} "
        f"input tokens, cost {_money(jump.carried_cost)}"
    )


def _who(run: str, agent: str | None, display: Display) -> str:
    return f"{run[:200]!r}" + (f" ({display.text(agent, 60)})" if agent else "")


def _share_line(it: Share, name: str) -> str:
    numbers = " ".join(
        f"{'?' if n is None else f'{n:,}':>11}" for n in (it.input, it.cache_read, it.cache_write, it.output)
    )
    cost = "unknown" if it.input_cost is None else f"{_money(it.input_cost)} + {_money(it.output_cost)}"
    return (
        f"  {it.calls:>5,} {numbers}  {'at least ' if it.calls_without_price and it.input_cost else ''}{cost}  {name}"
    )
