"""Refund risk scores, cached in Postgres. The planted bug: a chargeback does not clear the cached score."""

from typing import Any

from psycopg import Connection


def cache_score(connection: Connection[Any], account_id: str) -> None:
    score = "SELECT id, 0.1 + 0.4 * chargebacks, now() FROM accounts WHERE id = %s"
    connection.execute(f"INSERT INTO risk_scores {score} ON CONFLICT DO NOTHING", [account_id])


def record_chargeback(connection: Connection[Any], account_id: str) -> None:
    change = "UPDATE accounts SET chargebacks = chargebacks + 1, updated_at = now() WHERE id = %s"
    connection.execute(change, [account_id])
