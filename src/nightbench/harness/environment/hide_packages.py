"""Makes installed packages impossible to import. It is copied, as sitecustomize.py, into a folder
of earlier package versions, beside the file that lists the ones which did not exist then."""

import sys
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

LIST = "hidden.txt"


def hide(name: str) -> None:
    for file in metadata.files(name) or ():
        top_level = len(file.parts) == 1 and file.suffix in (".py", ".so")
        module = file.parts[0].partition(".")[0]
        # A renamed distribution has the same modules as the earlier one in this folder.
        is_replaced = PathFinder.find_spec(module, [str(Path(__file__).parent)])
        if (top_level or file.parts[1:] == ("__init__.py",)) and not is_replaced:
            sys.modules[module] = None  # type: ignore[assignment]


if __name__ == "sitecustomize":
    for each in Path(__file__).with_name(LIST).read_text().split():
        with suppress(metadata.PackageNotFoundError):
            hide(each)
