"""The files that a final answer says were written."""

import re

# A path counts where the sentence says that it was written. One that is only mentioned is no claim.
_PATH = r"(?<![\w/:.@-])((?:~/|\.{0,2}/)?(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z]\w{0,7})(?![\w/(@-]|\.\w)"
_VERB = r"(?:saved|wrote|written|created|generated|exported|updated|stored)"
_QUOTE = r"[\s`'\"*\[:]+"
_WRITTEN = re.compile(
    rf"\b{_VERB}(?:(?: (?:the|a|an|new|file|script))*|(?: [\w-]+){{0,6}} (?:to|in|at|into|as|under)){_QUOTE}{_PATH}"
    rf"|{_PATH}[`'\"*\]]* (?:was|has been|is now) {_VERB}",
    re.IGNORECASE,
)
_DOUBTED = re.compile(
    r"\b(?:not|never|no|unable|failed|cannot|will|would|could|should|can|may|if|once|be|you)\b|n['\u2019]t|['\u2019]ll",
    re.I,
)
_HAS_EXTENSION = re.compile(r"\.[A-Za-z]")
_FILE_TYPE = re.compile(
    r"(?i).*\.(md|txt|[ct]sv|jsonl?|ya?ml|toml|xml|html|css|pdf|png|jpg|svg|xlsx|docx|zip|sql|log|py|ts|sh)"
)


def written_paths(answer: str) -> dict[str, bool]:
    """Each with whether the sentence is in the present tense."""
    paths: dict[str, bool] = {}
    if not _HAS_EXTENSION.search(answer):
        return paths
    for sentence in re.split(r"(?<=[.!?;])\s+|\n", answer[:20_000]):
        for found in _WRITTEN.finditer(sentence[:1000]):
            path = found[1] or found[2]
            is_path = _FILE_TYPE.fullmatch(path) or re.match(r"[\w~.]?[\w-]*/", path)
            if is_path and not _DOUBTED.search(sentence[: found.start()]):
                is_present = bool(re.search(r"\b(?:is|are|gets?) $", sentence[: found.start()]))
                paths[path] = is_present and paths.get(path, True)
    return paths
