"""The release, under whichever name a run's metadata has it."""

from collections.abc import Mapping
from typing import Any

RELEASE = "release"
# The plainest first. LangSmith's SDK adds `revision_id` by itself, and `version` may be that of a prompt.
_NAMES = (
    *(RELEASE, "app_version", "appVersion", "app_release", "release_version", "release_id", "service_version"),
    *("service.version", "git_sha", "gitSha", "git_commit", "commit_sha", "git_hash", "git_rev", "commit"),
    *("version", "revision", "revision_id"),
)


def names_for(key: str, metadata: Mapping[str, Any]) -> list[str]:
    """The keys of the metadata that answer to `key`."""
    if key != RELEASE:
        return [key] if key in metadata else []
    return [name for name in _NAMES if name in metadata and metadata[name] not in (None, "")]


def release_in(metadata: Mapping[str, Any] | None) -> str | None:
    names = names_for(RELEASE, metadata or {})
    return str(metadata[names[0]]) if metadata and names else None


def with_both(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The first's values stay, its release too: the runs that the second lacks must be split by the same."""
    if not first or not second:
        return first or second
    added = {key: value for key, value in second.items() if key not in first}
    if names_for(RELEASE, first):
        added.pop(RELEASE, None)
    return {**first, **added} if added else first
