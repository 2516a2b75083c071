"""python docs/api.py: writes docs/api.md from the docstrings of the public names."""

import ast
import inspect
import textwrap
from itertools import zip_longest
from pathlib import Path

import aptevs_flwr

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# API reference

Import each of these names from `aptevs_flwr`. [Python](python.md) and [Your own code](own-code.md)
show them in use. A name that ends in a unit, such as `_s`, `_j`, `_w`, `_m` or `_hz`, is in
seconds, joules, watts, metres or hertz. `python docs/api.py` writes this page from the docstrings.
"""
SHARED = "Component"  # the base of schedulers, policies and timings, which is listed once


def in_one_line(docstring):
    return " ".join(docstring.split())


def signature(function):
    """Without types, and without `self`."""
    arguments = function.args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return f"({ast.unparse(arguments).removeprefix('self').removeprefix(', ')})"


def definition_of(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def members_of(kind):
    """Each public field and method that has a docstring, as it is used."""
    body = definition_of(kind).body
    for node, after in zip_longest(body, body[1:]):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
            yield node.name + ("" if is_property else signature(node)), ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign | ast.Assign) and isinstance(after, ast.Expr):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            yield target.id, after.value.value


def section(name):
    thing = getattr(aptevs_flwr, name)
    title = name if isinstance(thing, type) else name + signature(definition_of(thing))
    lines = [f"## `{name}`", ""]
    if title != name:
        lines += [f"`{title}`", ""]
    lines += [in_one_line(thing.__doc__), ""]
    if not isinstance(thing, type):
        return lines
    kinds = [
        each
        for each in thing.__mro__
        if each is thing or (name, each.__name__) == ("Scheduler", SHARED)
    ]
    members = [pair for kind in kinds for pair in members_of(kind) if not pair[0].startswith("_")]
    if members:
        lines += ["| Member | Meaning |", "|---|---|"]
        lines += [f"| `{member}` | {in_one_line(meaning)} |" for member, meaning in members]
        lines.append("")
    return lines


def page():
    return "\n".join([OPENING, *(line for name in aptevs_flwr.__all__ for line in section(name))])


if __name__ == "__main__":
    PAGE.write_text(page())
