"""Take annotations apart, in each form that they have had since Python 3.6."""

import ast
import typing
from typing import Mapping, NamedTuple, Tuple

# The origin of a hint is a class, one of these, or None if it is not known.
UNION, LITERAL = "Union", "Literal"
MAX_DEPTH = 50


class Hint(NamedTuple):
    origin: object
    args: Tuple[object, ...] = ()


def parse(annotation: object, names: Mapping[str, object], depth: int = 0) -> Hint:
    """names are the globals for an annotation that is a string."""
    if depth > MAX_DEPTH:
        return Hint(None)
    if isinstance(annotation, Hint):
        return annotation
    if annotation is None:
        return Hint(type(None))
    if isinstance(annotation, str):
        try:
            return parse(evaluate(ast.parse(annotation.strip(), mode="eval").body, names), names, depth + 1)
        except SyntaxError:
            return Hint(None)
    # Python 3.6 has Annotated only from typing_extensions, in another shape.
    if type(annotation).__name__ == "AnnotatedMeta":
        return parse((vars(annotation).get("__args__") or [object])[0], names, depth + 1)
    # A forward reference, a NewType, a `type` statement, and Annotated.
    for field in ("__forward_arg__", "__supertype__", "__value__", "__metadata__"):
        if hasattr(annotation, field):
            return parse(getattr(annotation, "__origin__" if field == "__metadata__" else field, None), names, depth + 1)
    args = tuple(getattr(annotation, "__values__", None) or getattr(annotation, "__args__", None) or ())
    origin = getattr(annotation, "__extra__", None) or getattr(annotation, "__origin__", None) or annotation
    if origin is typing.Union or type(annotation).__name__ == "UnionType":
        return Hint(UNION, args)
    if special_name(origin) == LITERAL or hasattr(annotation, "__values__"):
        return Hint(LITERAL, args)
    return Hint(origin if isinstance(origin, type) else None, args)


def special_name(form: object) -> str:
    module, _, name = repr(form).replace("<class '", "").rstrip("'>").rpartition(".")
    return name if module in ("typing", "typing_extensions") else ""


def evaluate(node: ast.expr, names: Mapping[str, object]) -> object:
    """Piece by piece, since an older Python cannot evaluate `list[int] | None`, and a name may be missing."""
    if isinstance(node, ast.BinOp):
        return Hint(UNION, (evaluate(node.left, names), evaluate(node.right, names)))
    if not isinstance(node, ast.Subscript):
        try:
            return eval(compile(ast.Expression(node), "<annotation>", "eval"), {**vars(typing), **names})
        except Exception:
            return Hint(None)
    generic = evaluate(node.value, names)
    # Before Python 3.9, the brackets are a node of their own.
    index = vars(node.slice)["value"] if type(node.slice).__name__ == "Index" else node.slice
    args = tuple(evaluate(item, names) for item in (index.elts if isinstance(index, ast.Tuple) else [index]))
    name = special_name(generic)
    if name == "Annotated":
        return args[0]
    if name == "Optional":
        return Hint(UNION, (*args, None))
    return Hint(name if name in (UNION, LITERAL) else parse(generic, names).origin, args)
