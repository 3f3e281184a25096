"""From the flags to a report."""

import argparse
import heapq
import time
from collections.abc import Mapping
from typing import Any

from _shared import cli
from _shared.activity.flags import selection_of
from _shared.activity.sources import Activity
from _shared.analysis import spending
from _shared.analysis.old_bad_stops import BadStops
from _shared.analysis.old_splits import Splits, values_line
from _shared.analysis.spending import Spending, Sum
from _shared.display import Display, output
from _shared.errors import Unreadable, WrongCall
from _shared.events.coverage import Ability
from _shared.settings import Backend

from .prices import Prices
from .render import token_lines, value_lines
from .reports import Budget, Context, Cost, Report, Share

_MOST_VALUES = 12  # of --by, unless --limit is higher


def print_tokens(backend: Backend, args: argparse.Namespace) -> int:
    prices = Prices({**(backend.get("prices") or {}), **cli.pairs(args.price, "--price")})
    if args.by == "tool":
        raise WrongCall(
            "tokens belong to model calls, not to tools", "the context jumps name the results that cost most"
        )
    splits = Splits(args.by, show_secrets=args.show_secrets)
    activity = Activity(backend, selection_of(args, with_metadata=bool(args.by)))
    spent = Spending(prices.rates, splits.value_of if args.by else None)
    stops = BadStops()
    with output.progress("reading calls", activity.coverage.progress):
        spent.read(stops.watch(activity.events()))
    if Ability.STEPS in activity.coverage.can_tell and Ability.EVERY_MODEL_CALL not in activity.coverage.can_tell:
        activity.coverage.remark(
            "a model call whose reply is not in the state, such as a summary's, shows only in traces"
        )
    total, runs, by_time = spent.by(None)[None], spent.by(0), activity.coverage.is_unordered
    if args.check and total.calls == total.without_usage:
        raise Unreadable(f"nothing to check: {activity.about()['source']} has no usage", "check the source and --since")
    limit = args.limit or (len(spent.sums) + total.calls if args.raw_json else 100 if args.json else 5)
    budget, jump, ceiling = spending.limits(backend, vars(args))
    jumps = spent.jumps(jump, limit if args.json or args.raw_json or args.limit else 3, by_time)
    over = {run: it for run, it in runs.items() if it.usage.spent > budget}
    now = None if args.now == "last" else args.now.timestamp() if args.now else time.time()
    shares = _shares(runs, limit)
    drawn = list(dict.fromkeys((*(it.run for it in jumps if it.flagged), *(it.name for it in shares))))[:limit]
    models = spent.by(1)
    unknown = {
        name or "calls that name no model": prices.why_unknown(name) for name, it in models.items() if it.unpriced
    }
    report = Report(
        model_calls=total.calls,
        calls_without_usage=total.without_usage,
        run_count=len(runs),
        tokens=total.usage._asdict(),
        cost=Cost(*_costs(total), total.unpriced, list(prices.origins), unknown, prices.problem or None),
        budget=Budget(budget, len(over), _shares(over, limit)),
        rate=spent.rate(now, args.factor, ceiling),
        factor=args.factor,
        flag_jumps_from=jump,
        flagged_jumps=sum(jump.flagged for jump in jumps),
        jumps=jumps[:limit],
        runs=shares,
        models=_shares(models, limit),
        agents=_shares(spent.by(2), limit),
        contexts=[Context(run, agent, sizes) for run in drawn for agent, sizes in spent.contexts(run, by_time)][:limit],
        bad_stops=stops.found,
        by_key=args.by,
        by=_shares(spent.by(3), max(limit, _MOST_VALUES)) if splits.values(besides=["model"]) else [],
    )
    display = Display(args.show_secrets)
    lines = token_lines(report, display)
    lines.insert(3, stops.line(display))
    if args.by:
        lines[4:4] = [*value_lines(report, display), *values_line(splits, display)]
    is_fast = report.rate is not None and (report.rate.over_baseline or report.rate.over_ceiling)
    is_crossed = bool(over or report.flagged_jumps or is_fast)
    more = "--thread-id narrows it; --json has all"
    return cli.show(args, activity.report(vars(report), lines, more, is_crossed=is_crossed))


def _costs(total: Sum) -> tuple[float | None, float | None]:
    is_priced = total.calls > total.unpriced + total.without_usage
    return (round(total.input_cost, 6), round(total.output_cost, 6)) if is_priced else (None, None)


def _shares(sums: Mapping[Any, Sum], limit: int) -> list[Share]:
    largest = heapq.nlargest(limit, sums.items(), key=lambda pair: pair[1].usage.spent)
    return [Share(name, it.calls, *it.usage, it.usage.spent, *_costs(it), it.unpriced) for name, it in largest]
