"""What has changed for the worse in a kernel's machine code, from the opcodes in its SASS."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

Opcodes = Mapping[str, int]

# The instructions that reach global memory. LDGSTS loads from there into shared memory.
ACCESSES = {"loads": ("LDG", "LDGSTS"), "stores": ("STG",)}
# An access has this many bits, unless its opcode says otherwise: LDG.E.128, STG.E.U16.
USUAL_BITS = 32
_BITS = re.compile(r"\.[US]?(8|16|64|128|256)\b")
# Instructions that are slow, by what it is called if a kernel gains them.
SLOW = {
    "new atomics": r"ATOM[GS]?|REDG?",
    "new use of local memory": r"LDL|STL",
    "new float64 arithmetic": r"DADD|DMUL|DFMA",
}
TENSOR_CORES = r"\w+MMA"


def changes(before: Opcodes, after: Opcodes) -> Iterator[str]:
    """Nothing, unless both are known."""
    if not (before and after):
        return
    if _used(before, TENSOR_CORES) and not _used(after, TENSOR_CORES):
        yield "no tensor-core instructions any more"
    for words, pattern in SLOW.items():
        if _used(after, pattern) - _used(before, pattern):
            yield words
    for kind, names in ACCESSES.items():
        old, new = _main_width(before, names), _main_width(after, names)
        if 0 < new < old:
            yield f"{kind} narrowed from {old} to {new} bits"


def _used(opcodes: Opcodes, pattern: str) -> set[str]:
    """The instructions that match, without their modifiers."""
    names = {opcode.partition(".")[0] for opcode in opcodes}
    return {name for name in names if re.fullmatch(pattern, name)}


def _main_width(opcodes: Opcodes, names: tuple[str, ...]) -> int:
    """The width, in bits, of the accesses that move the most. 0 if there are none."""
    moved: Counter[int] = Counter()
    for opcode, count in opcodes.items():
        if opcode.partition(".")[0] in names:
            bits = int(found[1]) if (found := _BITS.search(opcode)) else USUAL_BITS
            moved[bits] += bits * count
    return max(moved, key=lambda bits: (moved[bits], bits), default=0)
