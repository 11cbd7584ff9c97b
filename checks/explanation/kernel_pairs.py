"""Matches the kernels of two profiles, though compilers number and mangle their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from statistics import fmean

from nightbench.records.explanations import KernelPair
from nightbench.records.results import Kernel

# A kernel that has gone and one that is new take each other's place if their names are this alike.
ALIKE = 0.5
MAX_SHORT_NAME = 70
# A compiler's serial number or hash at the end of a name: fusion.3, triton_poi_fused_add_12.
_SERIAL = re.compile(r"([._](\d+|[0-9a-f]{8,}))+$")
# What tells apart the many uses of one of torch's generic kernels.
_FUNCTOR = re.compile(r"\w*(?:Functor|_kernel_cuda|_kernel_impl|KernelImpl|Ops?\b)\w*")


def by_name(processes: Sequence[Sequence[Kernel]]) -> list[Kernel]:
    """One for each name, with its mean time, and the shape of its longest launch configuration."""
    variants = defaultdict(list)
    for kernel in sorted((k for each in processes for k in each), key=lambda k: -k.time_us):
        variants[kernel.name].append(kernel)
    return [
        replace(
            found[0],
            time_us=fmean(sum(k.time_us for k in each if k.name == name) for each in processes),
            launches=max(round(sum(k.launches for k in found) / len(processes)), 1),
        )
        for name, found in variants.items()
    ]


def matched(before: Sequence[Kernel], after: Sequence[Kernel]) -> list[KernelPair]:
    """Each kernel is in one pair. The pair that adds the most time comes first."""
    old, new = (sorted(each, key=lambda k: -k.time_us) for each in (before, after))
    pairs = []

    def pair_up(key: Callable[[Kernel], object]) -> None:
        for kernel in list(old):
            if other := next((each for each in new if key(each) == key(kernel)), None):
                pairs.append(KernelPair(before=kernel, after=other))
                old.remove(kernel)
                new.remove(other)

    # A serial number may have moved to another kernel, so the grid counts for more than it does.
    pair_up(lambda kernel: (kernel.name, kernel.grid))
    pair_up(lambda kernel: (stem(kernel.name), kernel.grid))
    pair_up(lambda kernel: kernel.name)
    pair_up(lambda kernel: stem(kernel.name))
    for kernel in [each for each in old if not is_copy(each)]:
        others = [each for each in new if not is_copy(each)]
        scores = [SequenceMatcher(None, short_name(kernel), short_name(o)).ratio() for o in others]
        if others and (max(scores) >= ALIKE or len(old) == len(others) == 1):
            other = others[scores.index(max(scores))]
            pairs.append(KernelPair(before=kernel, after=other))
            old.remove(kernel)
            new.remove(other)
    pairs += [KernelPair(before=each) for each in old] + [KernelPair(after=each) for each in new]
    return sorted(pairs, key=lambda pair: -pair.added_us)


def merged(pairs: Sequence[KernelPair]) -> list[KernelPair]:
    """With one pair for a CPU's operators that differ only in their serial numbers.

    They have no grid to be told apart by, so which of them is new is mere chance.
    """
    groups = defaultdict(list)
    for n, pair in enumerate(pairs):
        kernel = pair.after or pair.before
        groups[stem(kernel.name) if kernel and not kernel.grid else n].append(pair)

    def total(kernels: Iterable[Kernel | None]) -> Kernel | None:
        if not (given := list(filter(None, kernels))):
            return None
        time_us, launches = sum(k.time_us for k in given), sum(k.launches for k in given)
        return Kernel(name=stem(given[0].name), time_us=time_us, launches=launches)

    found = (
        KernelPair(before=total(p.before for p in group), after=total(p.after for p in group))
        if len(group) > 1
        else group[0]
        for group in groups.values()
    )
    return sorted(found, key=lambda pair: -pair.added_us)


def stem(name: str) -> str:
    return _SERIAL.sub("", name)


def is_copy(kernel: Kernel) -> bool:
    return kernel.name in ("Memcpy DtoH", "Memcpy HtoD")


def short_name(kernel: Kernel) -> str:
    """Without the return type, the namespaces and the arguments of a C++ function."""
    name = kernel.name.replace("(anonymous namespace)::", "")
    if "(" in name:
        head = re.split(r"[<(]", name)[0]
        rest, name = name[len(head) :], re.split(r"::|\s", head)[-1]
        if functors := _FUNCTOR.findall(rest):
            name += f"<{functors[0]}>"
    return name[:MAX_SHORT_NAME] or kernel.name[:MAX_SHORT_NAME]
