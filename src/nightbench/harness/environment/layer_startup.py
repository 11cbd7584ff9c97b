"""Makes a folder of packages on PYTHONPATH act as if they were installed.

It is copied there as sitecustomize.py. It runs the folder's .pth files, and makes the packages
that are listed beside it impossible to import.
"""

import site
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

HIDDEN = "hidden.txt"


def hide(name: str) -> None:
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(name) or ():
            top_level = len(file.parts) == 1 and file.suffix in (".py", ".so")
            module = file.parts[0].partition(".")[0]
            # A renamed distribution has the same modules as the earlier one in this folder.
            is_replaced = PathFinder.find_spec(module, [str(Path(__file__).parent)])
            if (top_level or file.parts[1:] == ("__init__.py",)) and not is_replaced:
                sys.modules[module] = None  # type: ignore[assignment]


def _start(folder: Path) -> None:
    known, place = len(sys.path), sys.path.index(str(folder)) + 1
    site.addsitedir(str(folder))
    added = sys.path[known:]
    sys.path[place:] = added + sys.path[place:known]
    for name in (folder / HIDDEN).read_text().split():
        hide(name)
    if (later := PathFinder.find_spec("sitecustomize", sys.path[place:])) and later.loader:
        later.loader.exec_module(module_from_spec(later))


if __name__ == "sitecustomize":
    _start(Path(__file__).parent)
