"""Where wheels may come from, as the config, the project and this machine's settings say."""

import configparser
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import Any

from nightbench.tasks.execution.packages import Unavailable

# These choose uv's indexes. They are read here, and uv is then told exactly where to look.
UV_EXTRA = ("UV_INDEX", "UV_EXTRA_INDEX_URL")
UV_DEFAULT = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
UV_FOLDERS = "UV_FIND_LINKS"
PIP_FILES = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


@dataclass(frozen=True)
class Source:
    """With no URL, it is the index that uv's user settings give, which is usually PyPI."""

    url: str = field(default="", repr=False)  # which may hold a login
    # A folder or a page of wheels, and no index.
    flat: bool = False
    # uv finds an index's login in variables that have this name.
    name: str = field(default="", compare=False)
    # The project uses it only for the packages that it assigns to it.
    explicit: bool = field(default=False, compare=False)


Sources = tuple[Source, ...]


def joined(*groups: Iterable[Source]) -> Sources:
    return tuple(dict.fromkeys(source for group in groups for source in group))


def from_config(places: Iterable[str], folder: Path) -> Sources:
    """URLs of indexes and paths of folders, in which ${NAME} is read from the environment."""
    found = []
    for place in places:
        if unset := [name for name in Template(place).get_identifiers() if name not in os.environ]:
            raise Unavailable(f"a source of packages uses ${unset[0]}, which is not set")
        url = Template(place).safe_substitute({k: v.strip() for k, v in os.environ.items()})
        if "://" in url:
            found.append(Source(url, flat=url.endswith(".html")))
        elif (path := folder / Path(url).expanduser()).is_dir():
            found.append(Source(str(path), flat=True))
        else:
            raise Unavailable(f"the source of packages {path} is no folder")
    return tuple(found)


def located(url: object, folder: Path, flat: bool = False, name: str = "") -> Sources:
    """A source that another tool's settings give, unless it is a path that does not exist here."""
    if not (isinstance(url, str) and url):
        return ()
    if "://" in url:
        return (Source(url, flat, name),)
    path = folder / Path(url).expanduser()
    return (Source(str(path), flat, name),) if path.is_dir() else ()


def from_uv_settings(table: Mapping[str, Any], folder: Path) -> Iterator[Source]:
    """Of a uv.toml, or the `tool.uv` table of a pyproject.toml."""
    for each in (table, table.get("pip", {})):
        for index in each.get("index", ()):
            flat = index.get("format") == "flat"
            for found in located(index.get("url"), folder, flat, index.get("name", "")):
                yield replace(found, explicit=bool(index.get("explicit")))
        for url in (*each.get("extra-index-url", ()), each.get("index-url")):
            yield from located(url, folder)
        for url in each.get("find-links", ()):
            yield from located(url, folder, flat=True)


def of_this_machine() -> Sources:
    """Those that uv and pip ask here when they are given none. The default index is last."""
    pip, here = _pip_settings(), Path.cwd()
    extra = " ".join([*(os.environ.get(key, "") for key in UV_EXTRA), pip["extra-index-url"]])
    folders = f"{os.environ.get(UV_FOLDERS, '').replace(',', ' ')} {pip['find-links']}"
    default = next(filter(None, [*map(os.environ.get, UV_DEFAULT), pip["index-url"]]), "")
    return joined(
        *(_named(each, here) for each in extra.split()),
        *(located(each, here, flat=True) for each in folders.split()),
        _in_uv_config_file(),
        _named(default, here) or [Source()],
    )


def _in_uv_config_file() -> Sources:
    file = Path(os.environ.get("UV_CONFIG_FILE", ""))
    with suppress(OSError, ValueError):
        return tuple(from_uv_settings(tomllib.loads(file.read_text(encoding="utf-8")), file.parent))
    return ()


def _named(text: str, folder: Path) -> Sources:
    """uv's variables may give an index as NAME=URL."""
    name, equals, url = text.partition("=")
    return located(url, folder, name=name) if equals and ":" not in name else located(text, folder)


def _pip_settings() -> dict[str, str]:
    files = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        named = os.environ.get("PIP_CONFIG_FILE", "")
        files.read([*(Path(each).expanduser() for each in PIP_FILES), Path(named)])
    return {
        key: os.environ.get(f"PIP_{key.upper().replace('-', '_')}")
        or files.get("install", key, fallback=files.get("global", key, fallback=""))
        for key in ("index-url", "extra-index-url", "find-links")
    }
