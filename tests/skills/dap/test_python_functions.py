"""Functions by name, against what an import gives."""

import json
import sys

from dap_session.adapters.python_functions import find, similar
from support import run, write_files

FILES = {
    "src/shop/__init__.py": "from .prices import total, Cart as Basket\nfrom shop.deep import *\nadd_up = total",
    "src/shop/deep/__init__.py": "from .taxes import vat as tax",
    "src/shop/deep/taxes.py": "def vat(n):\n    return n",
    "src/shop/base.py": "class Holder:\n    def __init__(self):\n        pass\n    def clear(self):\n        pass",
    "src/shop/prices.py": """
        from typing import overload
        from .base import Holder
        @overload
        def total(rows: list): ...
        def total(rows):
            return sum(rows)
        class Cart(Holder):
            def add(self, row):
                pass
    """,
    "src/other.py": "def total():\n    pass",
}
NAMES = ["total", "add_up", "tax", "deep.tax", "prices.total", "Basket.add", "prices.Holder.__init__"]


def test_each_name_that_the_program_could_call_it_by(tmp_path):
    write_files(tmp_path, FILES)
    codes = f"(eval('shop.' + name).__code__ for name in {NAMES})"
    program = f"import json, shop; print(json.dumps([(code.co_filename, code.co_firstlineno) for code in {codes}]))"
    expected = json.loads(run([sys.executable, "-B", "-c", program], cwd=tmp_path / "src").out)
    assert [find(f"shop.{name}", tmp_path) for name in NAMES] == [[tuple(place)] for place in expected]


def test_a_name_that_leads_nowhere_is_offered_others(tmp_path):
    write_files(tmp_path, FILES)
    assert find("shop.vat", tmp_path) == []
    assert similar("shop.vat", tmp_path) == ["shop.deep.taxes.vat"]
    assert find("Cart.clear", tmp_path) == []  # it would stop in the calls of other classes too
    assert similar("Cart.clear", tmp_path) == ["shop.base.Holder.clear"]
    assert similar("totl", tmp_path) == ["other.total", "shop.prices.total"]
