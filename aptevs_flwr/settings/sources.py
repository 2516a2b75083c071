"""Fingerprints of users' code: all that a plug-in's class or function rests on, read and not run.

Comments, layout, and definitions in its file that it does not use are left out, so that adding a
second scheduler beside the first does not make the first one's results stale.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from aptevs_flwr.settings import flower_project
from aptevs_flwr.settings.base import flatten

Code = dict[str, dict[str, str]]  # for each key that names code, a digest for each of its files

_LIBRARIES = ("aptevs_flwr", "flwr", "flwr_datasets", "torch", "torchvision")  # by their versions
_NAMING_KEYS = ("._target_", "vehicle.initial", "vehicle.evaluate", "task.collate")
_LOOK_UPS = {"globals", "vars", "eval", "exec", "__name__"}  # by which any name may be meant
_INSTALLED = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]
# What each module's file held when this process first found the module loaded.
_as_loaded: dict[str, tuple[Any, bytes]] = {}


@dataclass(frozen=True)
class _Module:
    name: str
    path: Path

    @property
    def label(self) -> str:
        """Its file, from where imports begin, which stays the same when the code moves."""
        depth = self.name.count(".") + 1 + (self.path.name == "__init__.py")
        return "/".join(self.path.parts[-depth:])

    @property
    def is_installed(self) -> bool:
        return any(map(self.path.is_relative_to, _INSTALLED)) or "site-packages" in self.path.parts


def _find(name: str, folders: list[str]) -> list[_Module]:
    """The module, after the packages that hold it. It stops at the first part that is none."""
    if name.partition(".")[0] == "__main__":
        file = getattr(sys.modules["__main__"], "__file__", None)
        return [_Module("__main__", Path(file))] if file else []
    found = []
    parts = name.split(".")
    places: Any = [*sys.path, *folders]
    for count, part in enumerate(parts, 1):
        if not places or not (spec := PathFinder.find_spec(part, places)):
            break
        if (spec.origin or "").endswith(".py"):
            found.append(_Module(".".join(parts[:count]), Path(spec.origin or "")))
        places = list(spec.submodule_search_locations or ())
    return found


def _source(module: _Module, as_loaded: bool) -> bytes:
    source = module.path.read_bytes()
    loaded = sys.modules.get(module.name)
    if not as_loaded or getattr(loaded, "__file__", None) != str(module.path):
        return source
    spec = getattr(loaded, "__spec__", None)  # a reload makes a new one
    if module.name not in _as_loaded or _as_loaded[module.name][0] is not spec:
        _as_loaded[module.name] = spec, source
    return _as_loaded[module.name][1]


def _bound_by(statement: ast.stmt) -> set[str] | None:
    """The names that it defines, or None if it may do more than that."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        marks = (ast.unparse(mark).partition("(")[0] for mark in statement.decorator_list)
        return {statement.name} if all(mark.endswith("dataclass") for mark in marks) else None
    if isinstance(statement, ast.Import | ast.ImportFrom):
        names = {(each.asname or each.name).partition(".")[0] for each in statement.names}
        return None if "*" in names else names
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        plain = [target.id for target in targets if isinstance(target, ast.Name)]
        return set(plain) if len(plain) == len(targets) else None
    return None


def _is_inert(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or ast.unparse(getattr(statement, "test", statement)) == "__name__ == '__main__'"


def _needed(tree: ast.Module, name: str, is_script: bool) -> list[ast.stmt]:
    """The statements on which the object with this name rests. A script's own work is not one."""
    statements = [(s, _bound_by(s)) for s in tree.body if not _is_inert(s)]
    names = {name}
    kept = list[ast.stmt]()
    while True:
        found = [s for s, bound in statements if (names & bound if bound else not is_script)]
        if found == kept:
            break
        kept = found
        names |= {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}
    if names & _LOOK_UPS and not is_script:
        return [statement for statement, _ in statements]
    for statement in kept:  # an import may also bring names for the file's other classes
        if isinstance(statement, ast.Import | ast.ImportFrom) and _bound_by(statement):
            aliases = statement.names
            statement.names = [a for a in aliases if (a.asname or a.name).split(".")[0] in names]
    return kept


def _imports(statements: list[ast.stmt], module: _Module) -> Iterator[str]:
    package = module.name if module.path.name == "__init__.py" else module.name.rpartition(".")[0]
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(
            package
        ):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _digests(target: str, folders: list[str], as_loaded: bool) -> dict[str, str]:
    target = target.replace(":", ".")
    if target.partition(".")[0] in _LIBRARIES or not (waiting := _find(target, folders)):
        return {}
    home = waiting[-1]
    digests = dict[str, str]()
    wanted = target.removeprefix(home.name).lstrip(".").partition(".")[0]
    while waiting:
        module = waiting.pop()
        if module.label in digests:
            continue
        source = _source(module, as_loaded)
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):  # importing it will say so
            digests[module.label] = _short(source)
            continue
        statements = [statement for statement in tree.body if not _is_inert(statement)]
        if module == home:
            statements = _needed(tree, wanted, module.name == "__main__")
        digests[module.label] = _short("\n".join(map(ast.unparse, statements)).encode())
        for name in _imports(statements, module):
            top = name.partition(".")[0]
            if top not in (*_LIBRARIES, *sys.stdlib_module_names):
                is_own = top == home.name.partition(".")[0]
                waiting += [
                    each for each in _find(name, folders) if is_own or not each.is_installed
                ]
    return dict(sorted(digests.items()))


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _targets(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for part in value:
            inner = flatten(part, f"{key}.") if isinstance(part, dict) else {}
            yield from (target for pair in inner.items() for target in _targets(*pair))
    elif isinstance(value, str) and key.endswith(_NAMING_KEYS):
        yield value


def code_of(settings: Mapping[str, Any], as_loaded: bool = False) -> Code:
    """As the files now stand, or `as_loaded` by this process, which may be earlier than an edit."""
    code: Code = {}
    for key, value in flatten(settings).items():
        for target in _targets(key, value):
            if digests := _digests(target, list(settings["code_dirs"]), as_loaded):
                code.setdefault(key.removesuffix("._target_"), {}).update(digests)
    if (
        "vehicle" in code
        and (folder := settings["vehicle"].get("folder"))
        and Path(folder).is_dir()
    ):
        project = flower_project.read_project(Path(folder))
        code["vehicle"][flower_project.FILE] = _short(repr(project.run_config).encode())
        if project.server_app and settings["vehicle"].get("server_app") != "for_weights":
            folders = list(settings["code_dirs"])
            code["vehicle.server_app"] = _digests(project.server_app, folders, as_loaded)
    return code


def changed_files(before: Code, now: Code) -> list[str]:
    """Of the keys whose code is known on both sides. A file that cannot be found is not known."""
    changed = set()
    for key in before.keys() & now.keys():
        one = before[key]
        other = now[key]
        edited = {file for file in one.keys() & other.keys() if one[file] != other[file]}
        changed |= edited or (one.keys() ^ other.keys() if one.keys() & other.keys() else set())
    return sorted(changed)
