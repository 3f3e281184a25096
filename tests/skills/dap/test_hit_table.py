import itertools

from hypothesis import given
from hypothesis import strategies as st

from dap_session.hit_table import MOST_ROWS, NOT_RETURNED, RETURN, Cell, Table


def table_of(hits, page=None):
    table = Table(page)
    for values in hits:
        table.add({name: Cell(repr(value), type(value).__name__) for name, value in values.items()})
    table.finish()
    return table


def firsts(table):
    return [run.first for run in table.rows(MOST_ROWS)]


@given(st.lists(st.integers(0, 2), max_size=MOST_ROWS))
def test_equal_hits_in_a_row_fold(values):
    rows = table_of({"n": value} for value in values).rows(MOST_ROWS)
    expected = [(repr(value), len(list(group))) for value, group in itertools.groupby(values)]
    assert [(run.cells["n"].text, run.last - run.first + 1) for run in rows] == expected


@given(st.sets(st.integers(2, 1000), max_size=20))
def test_a_long_run_keeps_its_ends_and_each_change_of_a_steady_value(changes):
    table = table_of({"n": hit, "stage": sum(change <= hit for change in changes)} for hit in range(1, 1001))
    assert firsts(table) == sorted({1, 2, 3, 4, 5, 996, 997, 998, 999, 1000, *changes})
    assert (table.count, table.columns["stage"].changes) == (1000, len(changes))


def test_a_value_that_always_changes_shows_its_odd_ones():
    odd = {100: "text", 170: "", 230: None, 400: -7, 523: 10**6, 700: float("nan")}
    assert set(odd) < set(firsts(table_of({"n": odd.get(hit, hit / 2)} for hit in range(1, 1001))))
    assert 523 in firsts(table_of({"side": "up" if hit == 523 else "lr"[hit % 2]} for hit in range(1, 1001)))


def test_a_page_is_in_order():
    assert firsts(table_of(({"n": hit} for hit in range(1000)), range(101, 2000))) == list(range(101, 141))


@given(st.permutations(range(6)))
def test_calls_stay_in_the_order_in_which_they_began(order):
    table = Table()
    calls = [table.add({"n": Cell(str(number // 2)), RETURN: NOT_RETURNED}) for number in range(6)]
    for number in order:
        table.end_call(calls[number], Cell("done"))
    assert [(run.first, run.last) for run in table.rows(MOST_ROWS)] == [(1, 2), (3, 4), (5, 6)]


def test_a_call_that_stays_open_does_not_make_the_rest_wait():
    table = Table()
    outer = table.add({RETURN: NOT_RETURNED})
    for _ in range(23_000):
        table.add({RETURN: Cell("0")})
    table.end_call(outer, Cell("23"))
    assert [(run.last, run.cells[RETURN].text) for run in table.rows(MOST_ROWS)] == [(1, "23"), (23_001, "0")]
