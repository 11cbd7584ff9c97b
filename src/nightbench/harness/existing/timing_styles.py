"""How a script seems to time its work, by its text alone."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# These are also given to `git grep -E`.
CLOCKS = r"time\.(time|monotonic|process_time)|perf_counter|default_timer|cuda\.Event|elapsed_time"
TRAINING = (
    r"opt\w*\.(step|update)\(|\.step\(opt|apply_(gradients|updates)|(nnx|jax)\.(value_and_)?grad"
)
UNIT = re.compile(r" ?([nuµm]?s|(?i:tokens?|tok|it|iters?|samples?|img|images|[KMGT]i?B)/s(ec)?)\b")
NUMBER = r"([-+\d.e]+)"


def parsed(text: str) -> ast.Module:
    """Empty if it is no Python."""
    with suppress(SyntaxError, ValueError):
        return ast.parse(text.removeprefix("\ufeff"))
    return ast.parse("")


def helpers_in(module: ast.Module) -> Iterator[str]:
    """The functions that read a clock, and call their first argument or each of its items."""
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.args.args:
            text, first = ast.unparse(node), node.args.args[0].arg
            loops = (e for e in ast.walk(node) if isinstance(e, ast.For | ast.comprehension))
            items = {ast.unparse(each.target) for each in loops if ast.unparse(each.iter) == first}
            names = {first, first.removesuffix("s"), *items}
            calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
            is_called = any(isinstance(each, ast.Name) and each.id in names for each in calls)
            if is_called and re.search(CLOCKS, text) and not re.search(TRAINING, text):
                yield node.name


def printed_metrics(module: ast.Module) -> list[dict[str, str]]:
    """Entries for `metrics`, from each f-string that has words, a value and a unit of speed."""
    found = {}
    for text in (each for each in ast.walk(module) if isinstance(each, ast.JoinedStr)):
        parts = [each.value if isinstance(each, ast.Constant) else None for each in text.values]
        for before, value, after in zip(parts, parts[1:], parts[2:], strict=False):
            label = (
                re.search(r"([A-Za-z][\w /-]*?)[ :=]*$", before) if type(before) is str else None
            )
            if label and value is None and type(after) is str and (unit := UNIT.match(after)):
                pattern = rf"{label[0].rstrip()} *{NUMBER}{unit[0]}"
                found[label[1].lower()] = {"pattern": pattern, "unit": unit[1]}
    return [{"name": f"printed {name}", **rest} for name, rest in found.items()]


def advice(script: Path) -> str:
    """Which setting would track a script that calls no known timer, if its text suggests one."""
    own = script.read_text(errors="replace")
    beside = (each for each in sorted(script.parent.glob("*.py")) if each != script)
    imported = [f for f in beside if re.search(rf"(import|from) .*\b{re.escape(f.stem)}\b", own)]
    for file in (script, *imported):
        for name in helpers_in(parsed(file.read_text(errors="replace"))):
            if re.search(rf"(?<!def )\b{name}\(", own):
                return f'It seems to time with {name}: add timers = ["{file.stem}:{name}"]'
    if re.search(TRAINING, own):
        return 'It seems to train: kind = "program" would track its steps'
    if re.search(CLOCKS, own):
        return (
            'It seems to read the clock itself: use kind = "program", with a pattern in `metrics`'
            " for what it prints, or with the timed function in `watch`"
        )
    return ""
