"""The Python expression of a formula's factor: which columns it reads, and where a row's value depends on others."""

import ast
import builtins
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from formulaic.transforms import TRANSFORMS

_QUOTED = re.compile("`([^`]*)`")

# Functions and methods that are known to act on each row alone. Any other is watched while it runs.
_OF_EVERY_ARGUMENT = {
    *("I", "abs", "exp10", "where", "mask", "select", "clip", "between", "fillna", "isclose", "column_stack"),
    *("add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge", "combine_first"),
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc) and not value.signature),
}
_OF_THE_FIRST = {
    *("C", "hashed", "round", "around", "astype", "isin", "digitize", "interp", "replace", "map", "sinc", "to_numpy"),
    *("array", "asarray", "float64", "ones_like", "zeros_like", "nan_to_num", "isna", "isnull", "notna", "notnull"),
}
_ACCESSORS = {"str", "dt"}
# With one of these, the expression itself says what becomes of a missing value.
_OF_GAPS = {
    *("isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite", "fillna", "nan_to_num", "fmax", "fmin"),
    *("ffill", "bfill", "interpolate", "combine_first"),
}


@dataclass(frozen=True)
class Expression:
    """`code` reads `_run.columns`, and passes what may depend on other rows through `_run`'s methods."""

    code: str
    names: tuple[str, ...]  # of the columns that it reads
    needed: tuple[str, ...]  # those without which a row has no value, even if a comparison hides that
    stateful: bool = False  # it has a transform such as center()
    lagged: bool = False
    opaque: bool = False  # it has some other function that may see other rows

    @property
    def is_rowwise(self) -> bool:
        return not (self.stateful or self.lagged or self.opaque)

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(_column(name), (name,), (name,))

    @classmethod
    def parse(cls, text: str, available: Collection[Any]) -> Expression:
        tree = ast.parse(_QUOTED.sub(lambda match: f"Q({match[1]!r})", text).strip(), mode="eval")
        nodes = list(ast.walk(tree))
        bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        minds_gaps = any(_called(node) in _OF_GAPS for node in nodes)
        columns = _Columns(available, bound)
        watcher = _Watcher()
        body = watcher.visit(columns.visit(tree.body))
        needed = () if minds_gaps else tuple(sorted(watcher.needed))
        flags = watcher.stateful, watcher.lagged, watcher.opaque
        return cls(ast.unparse(body), tuple(sorted(columns.names)), needed, *flags)


class _Columns(ast.NodeTransformer):
    """Marks the names that are columns. One that is called is a function, even if a column is named `center` too."""

    def __init__(self, available: Collection[Any], bound: Collection[str]) -> None:
        self.available, self.bound, self.names = available, bound, set[str]()

    def visit_Name(self, node: ast.Name) -> ast.expr:
        provided = node.id not in self.available and (node.id in _transforms() or hasattr(builtins, node.id))
        return node if provided or node.id in self.bound else self._read(node.id)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(function := node.func, ast.Name):
            return self.generic_visit(node)
        if function.id == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._read(str(node.args[0].value))
        return ast.Call(function, list(map(self.visit, node.args)), list(map(self.visit, node.keywords)))

    def _read(self, name: str) -> ast.expr:
        self.names.add(name)
        return _parsed(_column(name))


class _Watcher(ast.NodeTransformer):
    """Sends transforms with a state through `_run.transform`, and what is not understood through `_run.watch`."""

    def __init__(self) -> None:
        self.needed, self.stateful, self.lagged, self.opaque = set[str](), False, False, False

    def visit(self, node: ast.AST) -> Any:
        if (name := _column_of(node)) is not None:
            self.needed.add(name)
        if name is not None or not _reads_columns(node):
            return node
        source, needed = ast.unparse(node), set(self.needed)
        function = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
        stateful = hasattr(_transforms().get(function), "__is_stateful_transform__")
        understood = stateful or function == "lag" or _is_rowwise(node)
        if isinstance(node, ast.Call):
            self._visit_call(node)
            node.func = _parsed(f"_run.transform({function}, {source!r})") if stateful else node.func
        elif not isinstance(node, ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
            self.generic_visit(node)
        if function == "lag" or not understood:
            self.needed = needed
        self.stateful, self.lagged = self.stateful or stateful, self.lagged or function == "lag"
        self.opaque |= not understood
        return node if understood else _parsed(f"_run.watch(lambda: {ast.unparse(node)}, {source!r})")

    def _visit_call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        for position, argument in enumerate(node.args):
            needed = set(self.needed)
            node.args[position] = self.visit(argument)
            if position and _called(node) == "where" and _column_of(argument):  # its gaps show where it is chosen
                self.needed = needed
        node.keywords = list(map(self.visit, node.keywords))


def _is_rowwise(node: ast.AST) -> bool:
    """Whether this one operation acts on each row alone, whatever its operands do."""
    match node:
        case ast.BinOp(op=operator):
            return not isinstance(operator, ast.MatMult)
        case ast.Compare(ops=operators):
            return not any(isinstance(operator, ast.In | ast.NotIn) for operator in operators)
        case ast.Attribute(value=owner, attr=name):
            return name in (*_ACCESSORS, "values") or _is_accessor(owner)
        case ast.Subscript(value=owner):
            return _is_accessor(owner)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            owners = [function.value] if isinstance(function, ast.Attribute) and _reads_columns(function) else []
            others = [*owners, *arguments, *keywords][1:]
            if any(keyword.arg in ("method", "limit") for keyword in keywords):  # as in fillna(method="ffill")
                return False
            if _called(node) in _OF_THE_FIRST or (any(map(_is_accessor, owners)) and _called(node) != "cat"):
                return not any(map(_reads_columns, others))
            return _called(node) in _OF_EVERY_ARGUMENT and bool(_called(node) != "where" or others)
    return isinstance(node, ast.UnaryOp | ast.keyword | ast.List | ast.Tuple | ast.Slice | ast.Starred)


def _is_accessor(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in _ACCESSORS


def _called(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return None


def _column(name: str) -> str:
    return f"_run.columns[{name!r}]"


def _column_of(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(value=ast.Attribute(value=ast.Name(id="_run")), slice=ast.Constant(value=str(name))):
            return name
    return None


def _reads_columns(node: ast.AST) -> bool:
    return any(_column_of(part) is not None for part in ast.walk(node))


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _transforms() -> Any:
    return TRANSFORMS
