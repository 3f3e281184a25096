"""Making an index, and removing one."""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import partial

from _shared.activity.answering import WHOLE_THREADS, Answerer, Asked, Encrypted, Wanted
from _shared.activity.slices import SlicedThreads
from _shared.activity.sources import Activity, sliced_record
from _shared.activity.workers import source_of
from _shared.backend.cluster import on_cluster
from _shared.backend.guard.account import in_guarded_child
from _shared.checkpoints.sources import open_source
from _shared.checks.masked_events import ALL_COLUMNS
from _shared.databases.batches import pages_of
from _shared.display import output
from _shared.display.masking import mask_text
from _shared.display.report import Field, Part, Report
from _shared.display.secret_names import is_secret
from _shared.display.text import byte_size, counted
from _shared.display.values import Record
from _shared.display.wording import Text, Verbatim
from _shared.errors import SkillError, Unreadable, WrongCall
from _shared.events.coverage import Coverage
from _shared.events.selection import Selection
from _shared.events.verdicts import Verdicts
from _shared.index.file import Entries, remove_database
from _shared.index.places import Place, Request, place_for, places_of
from _shared.index.ties import reading_code
from _shared.settings import Backend

_CLUSTER_SLICE = 2000  # threads: each slice starts a process there
_FEWEST_SLICES = 8  # so that a small store is shared out too
_MAY_ALL_CHANGE = 20  # threads, between our look at them and a worker's


def make_index(
    backend: Backend, selection: Selection, *, may_be_encrypted: bool, cluster: str | None, drop_command: str
) -> Report:
    if "-" in (selection.file or ()):
        raise WrongCall("stdin cannot be indexed", "save it as a file")
    if any(is_secret(key, value) or mask_text(value) != value for key, value in selection.meta.items()):
        raise WrongCall(
            "--meta names a secret, which the index would have to keep", "choose the threads by another key"
        )
    activity = Activity(backend, dataclasses.replace(selection, may_be_out_of_date=False))
    place = place_for(backend, selection, activity.options)
    chosen = Selection(_whole_id(backend, selection), selection.since, until=selection.until, meta=selection.meta)
    earlier = _earlier_request(place)
    request = Request(chosen, may_be_encrypted or bool(earlier and earlier.may_be_encrypted))
    if not (earlier and _differs_only_in_since(earlier.threads, chosen)):
        remove_database(place.path)
        place.mark_refreshed(0)
    place.make(request, backend)
    try:
        _fill(activity, cluster)
    except SkillError as error:
        if isinstance(error, Encrypted) or not (earlier or activity.coverage.threads_read):
            place.remove()
        raise
    about = activity.about()
    index = about["index"]
    parts: list[Part] = [
        Text("index: {} ({}, readable by you alone)", Verbatim(index["path"]), byte_size(place.size)),
        Field("threads", f"{index['threads']:,}, of which {index['refreshed']:,} were read now"),
        "every skill now uses it for this source, and reads only the threads that have changed",
        Text("it holds a copy of these conversations, with secrets masked; to remove it: {}", Verbatim(drop_command)),
    ]
    return Report({}, parts, about)


def drop_index(backend: Backend, selection: Selection) -> Report:
    """With no flag that names a source, all of the project's: its settings may name another one by now."""
    places = places_of(backend)
    if selection.names_one_source or backend.is_flagged("db") or backend.is_flagged("schema"):
        named = place_for(backend, selection, Activity(backend, selection).options)
        places = [place for place in places if place == named]
    parts: list[Part] = [Text("removed: {} ({})", Verbatim(str(place.path)), byte_size(place.size)) for place in places]
    for place in places:
        place.remove()
    paths = [str(place.path) for place in places]
    index = Record(path=paths[0] if paths else None, threads=0, refreshed=0)
    left = len(places_of(backend))
    others = [f"this project has {counted(left, 'other index')}; doctor lists them"] if left else []
    return Report({"index": index, "removed": paths}, [*(parts or ["removed: none, as there is no index"]), *others])


def _whole_id(backend: Backend, selection: Selection) -> str | None:
    """The start of an id will do for --thread-id, but other threads may come to start so too."""
    if selection.thread_id is None:
        return None
    activity = Activity(backend, dataclasses.replace(selection, uses_index=False))

    def whole_id() -> str | None:
        with contextlib.ExitStack() as exits:
            return min(activity.chosen(activity.open(exits)), key=len, default=selection.thread_id)

    return in_guarded_child(whole_id)


def _earlier_request(place: Place) -> Request | None:
    with contextlib.suppress(Unreadable):
        return place.request()
    return None


def _differs_only_in_since(earlier: Selection, chosen: Selection) -> bool:
    return dataclasses.replace(earlier, since=chosen.since) == chosen


def _fill(activity: Activity, cluster: str | None) -> None:
    with contextlib.ExitStack() as exits, output.progress("indexing", activity.coverage.progress):
        source = activity.open(exits, to_index=True)
        record = sliced_record(source)
        index = activity.index
        if index is None or not isinstance(record, SlicedThreads):
            raise Unreadable("the index cannot be opened", "search --drop-index removes what is there")
        if since := activity.selection.since:
            index.file.wipe_before(since.timestamp())
        if cluster:
            _fill_on_cluster(activity, record, activity.chosen(record), cluster)
        for _ in activity.answers(source, ALL_COLUMNS if activity.keeps_answers(source) else WHOLE_THREADS):
            _refuse_if_unwritten(activity)
        _refuse_if_unwritten(activity)


def _refuse_if_unwritten(activity: Activity) -> None:
    assert activity.index
    if failure := activity.index.file.failure:
        raise Unreadable(
            f"the index cannot be written in {activity.index.place.path.parent}: {failure}",
            "make room there, or set XDG_CACHE_HOME to another folder; then --index goes on from where it stopped",
        )


def _fill_on_cluster(activity: Activity, record: SlicedThreads, ids: Sequence[str], address: str) -> None:
    """Whatever the workers leave out is read here afterwards."""
    if not (record.store and record.store.can_be_read_in_slices):
        raise WrongCall("a cluster reads only a store in Postgres or SQLite", "leave out --cluster")
    size = max(1, min(_CLUSTER_SLICE, len(ids) // _FEWEST_SLICES))
    slices = pages_of(record.outdated(ids), size)
    asked = record.with_index(Asked(ALL_COLUMNS, Selection(meta=activity.selection.meta)))
    work = partial(_entries_of_slice, asked, reading_code(activity.backend))
    activity.coverage.threads_to_read = len(ids)
    for of_slice in on_cluster(address, activity.backend, work, slices):
        activity.coverage.threads_read += len(of_slice)
        for entries in of_slice:
            record.keep(entries)
        _refuse_if_unwritten(activity)


def _entries_of_slice(asked: Asked, code: Sequence[str], backend: Backend, wanted: Sequence[Wanted]) -> list[Entries]:
    """On a worker. Only what the index may keep travels back, so no secret does."""
    if reading_code(backend) != code:
        raise Unreadable("its code for reading threads is not the same as here", "give it the same commit")
    with open_source(backend) as store:
        versions = store.versions([one.thread_id for one in wanted])
        same = [one for one in wanted if versions.get(one.thread_id) == one.version]
        if not versions or (not same and len(wanted) > _MAY_ALL_CHANGE):
            raise Unreadable(
                f"{store.origin()['source']} does not have these threads as they are here",
                "give the workers the same database, and a role that sees the same rows",
            )
        store.describe(coverage := Coverage())
        answers = Answerer(asked, Verdicts(backend)).answers(same, source_of(store, coverage), None)
        return [answer.entries for answer in answers if answer.entries]
