"""A report as one HTML file. It has no script and loads nothing, and every text in it is escaped."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .text import escape

MARK = "<!doctype html>\n<!-- agent-debug-skills page, format 1 -->\n"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --card: #f4f5f7; --line: #d5d9e0; --ink: #1b1f27; --dim: #586070;
  --main: #2457c5; --said: #e4edff; --bad: #b3261e; --warn: #8a5a00; --good: #1d7238 }
@media (prefers-color-scheme: dark) { :root { --page: #14161b; --card: #1f232b; --line: #39404d; --ink: #e6e9ef;
  --dim: #a0a8b8; --main: #8ab0ff; --said: #1d2c4d; --bad: #ff8f87; --warn: #f0be5a; --good: #6fd08c } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 16px; max-width: 920px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.3em; margin: 0 0 4px } h2 { font-size: 1.05em; margin: 22px 0 6px } p { margin: 4px 0 }
a { color: var(--main) } summary { cursor: pointer }
pre, code { font: 13px/1.4 ui-monospace, monospace; white-space: pre-wrap; margin: 4px 0 }
.dim { color: var(--dim); font-size: 13px; font-weight: 400 }
.tag { border: 1px solid; border-radius: 9px; padding: 0 7px; margin-left: 5px; font-size: 12px; display: inline-block }
.bad { color: var(--bad) } .warn { color: var(--warn) } .good { color: var(--good) }
.card { background: var(--card); border-radius: 8px; padding: 6px 10px; margin: 5px 0 }
.said { background: var(--said); margin-left: 12% } .marked { border-left: 4px solid var(--bad) }
.text { white-space: pre-wrap }
section { content-visibility: auto; contain-intrinsic-size: auto 400px }
figure { margin: 10px 0 } svg { width: 100%; height: 90px; display: block; border-bottom: 1px solid var(--line) }
rect { fill: var(--main) } .bad rect { fill: var(--bad) }
.ends { display: flex; justify-content: space-between; gap: 12px }
.lane { display: grid; grid-template-columns: 36% 1fr 60px; gap: 6px; align-items: center; font-size: 13px }
.lane > :first-child { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.lane > :last-child { text-align: right }
.bar { height: 10px; min-width: 2px; border-radius: 2px; background: currentColor; color: var(--main) }
.bar.bad { color: var(--bad) } .bar.dim { color: var(--dim) }
article.card { margin: 12px 0; padding: 10px 12px } article h2 { margin: 0 0 4px }
ul { margin: 4px 0; padding-left: 20px }
.timed { position: relative } .timed svg { height: 64px } .timed rect { opacity: .6 }
.mark { position: absolute; bottom: 0; padding: 0 4px; font-size: 12px; line-height: 16px; white-space: nowrap;
  color: var(--dim); border: 0 dashed; pointer-events: none }
.mark.change { top: 100%; bottom: auto; margin-top: -64px; padding-top: 64px; color: var(--bad); border-style: solid }
"""
_MOST_BARS = 240
_LABEL_ROWS = 4
_ROW_HEIGHT = 16  # pixels
_LETTER_WIDTH = 7 / 300  # as a share of a chart on a phone, where labels are likeliest to meet


class Html(str):
    """Markup of ours. Any other text is escaped on its way into a page."""


class Mark(NamedTuple):
    place: float  # from 0 at a chart's start to 1 at its end
    label: str


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """`kind` is the class. A child may be a text, markup, None, or several of them."""
    spelled = "".join(
        f' {"class" if key == "kind" else key}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value
    )
    return Html(f"<{name}{spelled}>{_joined(children)}</{name}>")


def page(title: str, origin: Mapping[str, Any], body: Iterable[Html]) -> str:
    """`origin` is masked already."""
    doubts = [text for name in ("skipped", "warnings", "notes", "cannot_tell") for text in origin.get(name, ())]
    about = [tag("p", text, kind="dim") for text in (origin.get("source"), *doubts) if text]
    return (
        f'{MARK}<html lang="en"><head><meta charset="utf-8">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{_STYLE}</style></head>{tag('body', tag('h1', title), about, body)}</html>\n"
    )


def bar_chart(caption: str, bars: Sequence[tuple[float, str]], ends: tuple[str, str], kind: str = "") -> Html:
    """From zero. Each bar has a value and its label; of more than fit, each stands for the largest of several."""
    step = -(-len(bars) // _MOST_BARS)
    shown = [max(bars[start : start + step]) for start in range(0, len(bars), step)]
    picture = _bars([bar if bar[0] > 0 else None for bar in shown], kind, lowest=0)
    return tag("figure", tag("figcaption", caption), picture, _ends(ends))


def time_chart(
    caption: str,
    bars: Sequence[tuple[float, str] | None],
    ends: tuple[str, str],
    marks: Sequence[Mark],
    change: Mark | None,
) -> Html:
    """A bar of zero is a thin line, and None a gap. `marks` are labelled in their order, while there is room."""
    rows: list[list[tuple[float, float]]] = [[] for _ in range(_LABEL_ROWS)]  # what their labels take up
    lines = []
    for mark in marks:
        width = _width_of(mark)
        start = mark.place if _is_labelled_to_the_right(mark) else mark.place - width
        free = (row for row, taken in enumerate(rows) if all(end < start or start + width < at for at, end in taken))
        if (row := next(free, None)) is None:
            lines.append(_line(Mark(mark.place, ""), "mark", "height:64px"))
        else:
            rows[row].append((start, start + width))
            lines.append(_line(mark, "mark", f"height:{64 + (row + 1) * _ROW_HEIGHT}px"))
    if change:
        lines.append(_line(Mark(min(max(change.place, 0), 1), change.label), "mark change"))
    room = f"padding-top:{sum(map(bool, rows)) * _ROW_HEIGHT}px;margin-bottom:{_ROW_HEIGHT if change else 0}px"
    picture = tag("div", _bars(bars, "", lowest=2), lines, kind="timed", style=room)
    return tag("figure", tag("figcaption", caption, kind="dim"), picture, _ends(ends))


def _is_labelled_to_the_right(mark: Mark) -> bool:
    return mark.place + _width_of(mark) < 1


def _width_of(mark: Mark) -> float:
    return (len(mark.label) + 2) * _LETTER_WIDTH


def _line(mark: Mark, kind: str, style: str = "") -> Html:
    side, distance = ("left", mark.place) if _is_labelled_to_the_right(mark) else ("right", 1 - mark.place)
    return tag("span", mark.label, kind=kind, style=f"{side}:{distance:.2%};border-{side}-width:1px;{style}")


def _bars(bars: Sequence[tuple[float, str] | None], kind: str, lowest: float) -> Html:
    top = max((bar[0] for bar in bars if bar), default=0) or 1
    shapes = []
    for place, bar in enumerate(bars):
        if bar:
            value, label = bar
            height = max(lowest, 100 * value / top)
            shapes.append(tag("rect", tag("title", label), x=place + 0.1, width=0.8, y=100 - height, height=height))
    return tag("svg", shapes, viewBox=f"0 0 {len(bars)} 100", preserveAspectRatio="none", role="img", kind=kind)


def _ends(ends: tuple[str, str]) -> Html:
    return tag("div", [tag("span", end) for end in ends], kind="ends dim")


def _joined(children: Iterable[Any]) -> str:
    parts = []
    for child in children:
        if isinstance(child, Html):
            parts.append(str(child))
        elif isinstance(child, str):  # marks that reorder text are spelled out, as in a terminal
            parts.append(html.escape("\n".join(map(escape, child.replace("\t", "    ").split("\n")))))
        elif child is not None:
            parts.append(_joined(child))
    return "".join(parts)
