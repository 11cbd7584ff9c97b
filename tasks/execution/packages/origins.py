"""From where a package may be fetched.

Anyone can publish a package under the name of a private one. So a name is fetched only from a
source that the project or the config names, or from the one whose wheel is what is installed.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from nightbench.harness.environment import packages
from nightbench.records import NightbenchError
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.inventory import Inventory, ask
from nightbench.tasks.execution.packages.layers import Layers
from nightbench.tasks.execution.packages.sources import Source, Sources, joined

# Nobody's private package has one of these names. They are the harness's needs, and build tools,
# which are seldom installed and so have no files to match.
PUBLIC = {
    "absl-py", "asv-runner", "ninja", "numpy", "nvidia-ml-py", "pytest", "scipy",
    "apache-tvm-ffi", "cffi", "cmake", "cython", "expandvars", "flit-core",
    "hatch-fancy-pypi-readme", "hatch-vcs", "hatchling", "jinja2", "maturin", "meson",
    "meson-python", "nanobind", "packaging", "patchelf",
    "pdm-backend", "poetry-core", "psutil", "py-build-cmake", "pybind11",
    "pybind11-global", "pythran", "pyyaml", "requests", "scikit-build", "scikit-build-core",
    "setuptools", "setuptools-git-versioning", "setuptools-rust", "setuptools-scm", "tomli",
    "torch", "typing-extensions", "uv-build", "versioneer", "wheel",
}  # fmt: skip
# PyTorch's builds, such as 2.11.0+cu130, each have an index of their own.
PYTORCH_BUILD = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")
PYTORCH_INDEX = "https://download.pytorch.org/whl"


def refusal(name: str) -> str:
    return (
        f"{name} is not fetched, as nothing shows that the index's {name} is yours: name its source"
        " in runtime.package_sources, which is https://pypi.org/simple for a public package"
    )


@dataclass(frozen=True, kw_only=True)
class Origins:
    layers: Layers
    # The Python's own packages.
    own: Inventory
    # By the config and the project.
    named: Sources
    # Where the rest is looked for: `runtime.package_sources`, or else this machine's indexes.
    usual: Sources
    # Of packages that nightbench has fetched, or that a lock file gives a source.
    known: Mapping[str, Sources]
    # The source of each installed package that has been looked for, or None.
    found: dict[object, Source | None] = field(default_factory=dict)

    @property
    def general(self) -> Sources:
        """The named sources that serve for any package."""
        return tuple(each for each in self.named if not each.explicit)

    def knowing(self, more: Mapping[str, Sources]) -> "Origins":
        return replace(self, known={**self.known, **more})

    def of(self, name: str, version: str = "", is_vouched_for: bool = False) -> Sources:
        """A name `is_vouched_for` if the user typed it, or a trusted package requires it."""
        is_installed = name in self.own.versions
        sources = (
            self.known.get(name) or (is_installed and self._of_installed(name)) or self.general
        )
        if name in PUBLIC or (is_vouched_for and not (is_installed or name in self.known)):
            sources = joined(sources, self.usual)
        if not sources:
            raise Unavailable(refusal(name))
        return _with_the_build_of(version, sources)

    def is_certain(self, name: str) -> bool:
        """Whether its other versions are known to come from where this one does."""
        if name in self.known or set(self.usual) <= set(self.named):
            return True
        return bool(self._of_installed(name)) if name in self.own.versions else name in PUBLIC

    def _of_installed(self, name: str) -> Sources:
        candidates = joined(self.general, self.usual, self.named)
        if not set(candidates) <= set(self.named):
            candidates = joined(candidates, *map(_pytorchs, self.own.versions.values()))
        if (key := (name, candidates)) not in self.found:
            is_plain = len(candidates) == len(self.named) == 1
            self.found[key] = candidates[0] if is_plain else self._matching(name, candidates)
        return (source,) if (source := self.found[key]) else ()

    def _matching(self, name: str, candidates: Sequence[Source]) -> Source | None:
        layers, version = self.layers, self.own.versions[name]

        @cache
        def installed_files() -> Mapping[str, str]:
            files: Mapping[str, str] = ask(layers.home, layers.runtime, "files", name)
            return files

        def verify(source: Source) -> None:
            with layers.home.scratch() as scratch:
                layers.uv.install(name, version, (source,), wheel := Path(scratch, "wheel"))
                theirs = packages.file_digests(name, [str(wheel)])
            if not (installed_files() and installed_files().items() <= theirs.items()):
                raise Unavailable

        for source in candidates:
            try:
                layers.remembered(("origin", name, version, source.url), lambda: verify(source))  # noqa: B023
            except NightbenchError:
                continue
            return source
        return None


def _pytorchs(version: str) -> Sources:
    build, channel = version.partition("+")[2], "nightly/" if ".dev" in version else ""
    return (Source(f"{PYTORCH_INDEX}/{channel}{build}"),) if PYTORCH_BUILD.fullmatch(build) else ()


def _with_the_build_of(version: str, sources: Sources) -> Sources:
    """An index for one build, such as .../cu130, has the other builds beside it."""
    build, beside = version.partition("+")[2], []
    for source in sources if PYTORCH_BUILD.fullmatch(build) else ():
        if found := re.fullmatch(rf"(.*?/)(nightly/)?({PYTORCH_BUILD.pattern})/?", source.url):
            channel = "nightly/" if ".dev" in version else ""
            beside.append(Source(f"{found[1]}{channel}{build}", source.flat))
    return joined(sources, beside)
