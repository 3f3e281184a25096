"""What tells a repair's script that its thread is still the one that it was made for."""

import hashlib
import json

from _shared.checkpoints.langgraph.entries import Store
from _shared.display import Display


def fingerprint(store: Store, thread_id: str) -> str:
    """Of every checkpoint and write row in every namespace, and of the newest state.

    The newest checkpoint's id is not enough: an answer, and a subgraph's steps, leave it as it is.
    """
    digest = hashlib.sha256()

    def add(value: object) -> None:
        digest.update(json.dumps(Display(show_secrets=True).data(value)).encode())

    for history in store.histories([thread_id]):
        for key in sorted(history.links):
            add([key, history.writes.get(key, ())])
        newest = sorted(key for key in history.links if not key.namespace)[-1:]
        for _, values in store.states(newest):
            add(sorted(values.items()))
    store.release()
    return digest.hexdigest()[:32]
