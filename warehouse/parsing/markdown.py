"""Markdown's marks around a name or a number."""

import re

# A link's text may hold brackets, as in [gelu[n=8]](notes.md). Its target is a path or an anchor,
# which tells it from a name such as gelu[f32](8).
LINK = re.compile(
    r"\[((?:[^\[\]]|\[[^\[\]]*\])+)\]\((?=[^()]*(?:[/#]|\.md))(?:[^()]|\([^()]*\))*\)"
)
# The line below a table's headings, or one cell of it.
RULE = re.compile(r"[|: -]*---[|: -]*")


def without_markup(text: str) -> str:
    """Remove links, bold and code marks, and keep their text."""
    return re.sub(r"\*\*|`", "", LINK.sub(r"\1", text))
