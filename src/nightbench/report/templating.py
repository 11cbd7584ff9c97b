"""The templates' environment."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from nightbench.report import addresses, evidence, explanation, lines, tally, wording

templates = Environment(
    loader=PackageLoader("nightbench.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals |= {
    "say": wording,
    "tally": tally,
    "address": addresses,
    "evidence": evidence,
    "explain": explanation,
    "guilty": lines,
}
# A name stays text in Markdown, and on its line of a table.
MARKUP = re.compile(r"[\\`*\[\]<>|&~@#$]|(?<!\w)_|_(?!\w)")
templates.filters["md"] = lambda text: MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))
