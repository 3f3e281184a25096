"""The shop's records, and the tools that the model may call on them."""

from langchain_core.tools import tool

ACCOUNTS = {"ana@example.com": "acct_301", "ben@example.com": "acct_302"}
ORDERS = {"A-1001": "shipped on 28 March", "A-1002": "being packed", "A-1003": "delivered on 20 March"}


@tool
def lookup_order(order_id: str) -> str:
    """Tell where an order is."""
    return f"Order {order_id} is {ORDERS[order_id]}."


@tool
def issue_refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"Order {order_id} was refunded."


TOOLS = [lookup_order, issue_refund]
