"""Importing a repository's modules from a copy of it, however they are installed."""

import ast
import contextlib
import functools
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from ..files.project import source_files
from ..settings import project_name

Rewrite = Callable[[ast.Module, str], ast.Module]

_SHARED = Path(__file__).resolve().parents[1]
_INSTALLED = re.compile(r"(^|/)((site|dist)-packages|agent-debug-[\w-]+/scripts)(/|$)")
_SOURCE_FOLDERS = ("src", "", "lib", "python")  # of a project


def is_own_code(top: Path, path: Path) -> bool:
    """Whether it is the repository's, rather than an environment's or this pack's that lie in there."""
    if not path.is_relative_to(top) or _INSTALLED.search(str(path.relative_to(top))):
        return False
    return not any(path.is_relative_to(folder) for folder in _foreign_folders(top))


@functools.cache
def _foreign_folders(top: Path) -> list[Path]:
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    # An environment may have been made in the project's own folder, so only its parts count.
    folders = [prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64") if (prefix / part).is_dir()]
    return [folder for folder in (*folders, _SHARED) if folder.is_relative_to(top)]


class Redirection:
    """First in line for every import: the modules of the repository at `top` come from its copy in `folder`.

    The usual finders are asked, on paths that lead into the copy, and what they still find in the checkout is looked
    for in the copy instead. So it does not matter how a package was installed. The two folders may be the same.
    """

    def __init__(self, top: Path, folder: Path, moved: Mapping[Path, Path]) -> None:
        self.top = top
        self.folder = folder
        self._moved = {top: folder, **moved}  # folders of today, and where the copy has them
        self._installed_from: dict[str, list[str]] = {}  # by top-level name, for what was installed as a copy
        self._installed_files: set[str] = set()
        self._editable_finders: list[Any] = []
        self._in_copy = functools.cache(self._place_in_copy)

    def begin(self) -> None:
        for name, source, is_editable, about in _installed_from_folders():
            project = self._project(name, source)
            if project and is_editable:
                self._moved.setdefault(source, project)
            elif project:
                self._replace_installed(about, project)
        # Left in line, they would find what only the working tree has.
        self._editable_finders = [finder for finder in sys.meta_path if "editable" in str(finder.__module__)]
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder not in self._editable_finders)]
        for name, module in list(sys.modules.items()):
            self._take_over(name, module)

    def compile_with(self, rewrite: Rewrite) -> None:
        """In the loader's class, since code may load a file by its path, without a finder."""
        usual = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = self._path_from_top(Path(loader.path))
            if path is None:
                return usual(loader, name)
            tree = rewrite(ast.parse(loader.get_data(loader.path), loader.path), path)
            return compile(ast.fix_missing_locations(tree), loader.path, "exec", dont_inherit=True)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None:
            sys.path[:] = [self._in_copy(entry) if os.path.isabs(entry) else entry for entry in map(str, sys.path)]
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        is_withheld = False
        for finder in (*later, *self._editable_finders):
            places = path
            if finder is PathFinder and path is None and name in self._installed_from:
                places = [*self._installed_from[name], *sys.path]
            if hasattr(finder, "find_spec") and (found := finder.find_spec(name, places, target)):
                if spec := self._from_copy(found):
                    return spec
                is_withheld |= finder in later
        spec = None if path else self._gone_since(name)
        if spec is None and is_withheld:  # after a None, that finder would be asked again
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def _from_copy(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not spec.has_location or spec.origin is None:
            return self._namespace_from_copy(spec) if spec.submodule_search_locations else spec
        if spec.origin in self._installed_files:
            return None
        file = Path(self._in_copy(spec.origin))
        if str(file) == spec.origin:
            return spec
        # A module may have been a package then, or a package a module.
        place = file.parent if spec.submodule_search_locations else file.with_name(file.name.partition(".")[0])
        found = PathFinder.find_spec(place.name, [str(place.parent)])
        if found and found.origin:
            return importlib.util.spec_from_file_location(spec.name, found.origin)
        return _namespace(spec.name, [str(place)]) if found else None

    def _namespace_from_copy(self, spec: ModuleSpec) -> ModuleSpec | None:
        portions = list(spec.submodule_search_locations or ())
        in_copy = [self._in_copy(portion) for portion in portions if os.path.isdir(portion)]
        if set(in_copy) <= set(portions) and spec.name not in self._installed_from:
            return spec
        found = [portion for portion in dict.fromkeys(in_copy) if os.path.isdir(portion)]
        return _namespace(spec.name, found) if found else None

    def _gone_since(self, name: str) -> ModuleSpec | None:
        """A package that has since been moved, renamed or deleted, so that nothing installed leads to it."""
        projects = self._projects if self.folder != self.top else {}
        for root in (project / part for project in projects for part in _SOURCE_FOLDERS):
            file = root / name / "__init__.py"
            if file.is_file() and not (self.top / file.relative_to(self.folder)).exists():
                return importlib.util.spec_from_file_location(name, file)
        return None

    def _place_in_copy(self, path: str) -> str:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self.folder):
            return path if Path(path).is_relative_to(self.folder) else str(real)
        if real.name.startswith("__editable__."):  # setuptools' folder of links, each of which is followed in turn
            return path
        for now in sorted(self._moved, reverse=True):  # the innermost first
            if is_own_code(now, real) and (not real.is_relative_to(self.top) or is_own_code(self.top, real)):
                return str(self._moved[now] / real.relative_to(now))
        return path

    def _path_from_top(self, file: Path) -> str | None:
        """None if it is not the repository's. An ignored file of the copy is a link into the checkout."""
        real = file.resolve()
        for folder, path in ((self.folder, real), (self.top, real), (self.folder, file)):
            if is_own_code(folder, path):
                return str(path.relative_to(folder))
        return None

    def _take_over(self, name: str, module: ModuleType) -> None:
        """A .pth file may have imported a package, or made a namespace, when Python started."""
        about = vars(module) if type(module) is ModuleType and name != "__main__" else {}
        file = about.get("__file__")
        if isinstance(file, str) and (self._in_copy(file) != file or file in self._installed_files):
            del sys.modules[name]
        elif isinstance(portions := about.get("__path__"), list):
            portions[:] = [self._in_copy(str(portion)) for portion in portions]

    @functools.cached_property
    def _projects(self) -> dict[Path, str | None]:
        """The folders of the copy that can be installed, with their names."""
        files = map(Path, source_files(self.folder))
        folders = {file.parent for file in files if file.name in ("pyproject.toml", "setup.py")}
        return {folder: _normal(project_name(folder) or "") or None for folder in sorted(folders)}

    def _project(self, name: str, source: Path) -> Path | None:
        """Where the copy has what was installed from `source`, which may be a wheel or another clone."""
        if is_own_code(self.top, source) and source.is_dir():
            same_place = self.folder / source.relative_to(self.top)
            if _normal(project_name(same_place) or "") == name:
                return same_place
        else:
            same_place = None
        named = [folder for folder, its_name in self._projects.items() if its_name == name]
        return named[0] if len(named) == 1 else same_place

    def _replace_installed(self, about: Path, project: Path) -> None:
        import csv

        with contextlib.suppress(OSError), open(about / "RECORD", encoding="utf-8", newline="") as record:
            files = [row[0] for row in csv.reader(record) if row and row[0].endswith(".py")]
            self._installed_files |= {str(about.parent / file) for file in files}
            roots = [str(project / part) for part in _SOURCE_FOLDERS]
            for name in {Path(file).parts[0].removesuffix(".py") for file in files}:
                self._installed_from.setdefault(name, []).extend(roots)


def _installed_from_folders() -> Iterator[tuple[str, Path, bool, Path]]:
    """What was not installed from an index: its name, its source, whether it is editable, and its .dist-info."""
    for entry in sys.path:
        for file in Path(entry).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                origin = json.loads(file.read_bytes())
                source = Path(unquote(urlsplit(origin["url"]).path), origin.get("subdirectory", "")).resolve()
                name = _normal(file.parent.name.partition("-")[0])
                yield name, source, bool(origin.get("dir_info", {}).get("editable")), file.parent


def _normal(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _namespace(name: str, portions: list[str]) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = portions
    return spec
