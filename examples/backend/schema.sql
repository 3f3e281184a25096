CREATE TABLE accounts (id text PRIMARY KEY, chargebacks int, updated_at timestamptz);
INSERT INTO accounts VALUES ('acct_301', 0, now()), ('acct_302', 0, now());

CREATE TABLE customers (id text PRIMARY KEY, email text UNIQUE, plan text);
INSERT INTO customers SELECT 'u_' || n, CASE n WHEN 3 THEN 'carla' ELSE 'customer' || n END || '@example.com',
    CASE n % 3 WHEN 0 THEN 'business' ELSE 'personal' END
FROM generate_series(0, 149) n;

CREATE TABLE risk_scores (account_id text PRIMARY KEY, score float, computed_at timestamptz);

CREATE TABLE tickets (id int PRIMARY KEY, subject text, status text, assignee text);
INSERT INTO tickets SELECT n, CASE n WHEN 7 THEN 'spam' ELSE 'order ' || n END, 'open', 'desk ' || n % 3
FROM generate_series(1, 120) n;
