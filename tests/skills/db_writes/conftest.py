import pytest

from support import call


@pytest.fixture
def audit(database):
    """The skill on this test's database, as its owner unless `url` says otherwise."""

    def skill(command, *flags, url=None):
        return call("db-writes", command, "--db", url or database.owner_url, *flags)

    def install(*flags):
        result = skill("install", "--table", *flags)
        assert result.code == 0, result.err

    skill.install = install
    skill.writes = lambda *flags: skill("show", "--json", "--limit", 50, *flags, url=database.url).data["writes"][::-1]
    return skill
