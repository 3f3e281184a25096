"""The sample's own tests. One fails, on the bug that the demo's failed thread ran into."""

from support_agent.graph import parse, resolve_entities


def account_of(text: str) -> str | None:
    return resolve_entities(parse({"user_input": text}))["entities"].get("account_id")


def test_a_known_address() -> None:
    assert account_of("This is ana@example.com") == "acct_301"


def test_a_second_address() -> None:
    state = parse({"user_input": "My address is ana@example.org"})
    entities = resolve_entities(state)["entities"]
    assert "account_id" in entities
