"""Refund risk scores, cached in Postgres. The planted bug: a chargeback does not clear the cached score."""

from typing import Any

from psycopg import Connection

from support_agent.tools import ACCOUNTS


def create_tables(connection: Connection[Any]) -> None:
    connection.execute("CREATE TABLE accounts (id text PRIMARY KEY, chargebacks int, updated_at timestamptz)")
    connection.execute("CREATE TABLE risk_scores (account_id text PRIMARY KEY, score float, computed_at timestamptz)")
    for account_id in ACCOUNTS.values():
        connection.execute("INSERT INTO accounts VALUES (%s, 0, now())", [account_id])


def cache_score(connection: Connection[Any], account_id: str) -> None:
    score = "SELECT id, 0.1 + 0.4 * chargebacks, now() FROM accounts WHERE id = %s"
    connection.execute(f"INSERT INTO risk_scores {score} ON CONFLICT DO NOTHING", [account_id])


def record_chargeback(connection: Connection[Any], account_id: str) -> None:
    change = "UPDATE accounts SET chargebacks = chargebacks + 1, updated_at = now() WHERE id = %s"
    connection.execute(change, [account_id])
