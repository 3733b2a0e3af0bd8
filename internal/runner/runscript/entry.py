import importlib.machinery
import importlib.util
import inspect
import json
import os
import sys


def plain(value):
    # Tensors, arrays and dataclasses are what training code tends to return.
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, (set, frozenset)):
        return list(value)
    return str(value)


def as_text(value):
    # Python refuses to print a huge int in decimal.
    for show in (str, hex):
        try:
            return show(value)
        except Exception:
            pass
    return object.__repr__(value)


def mend_key(key):
    try:
        json.dumps({key: None})
        return key
    except Exception:
        return as_text(key)


def mend(value, parents=()):
    # Only the keys and values that JSON cannot take become strings.
    if id(value) in parents:
        return "<circular reference>"
    inner = parents + (id(value),)
    try:
        if value is None or isinstance(value, (str, int, float)):
            json.dumps(value)
            return value
        if len(parents) >= 100:
            return as_text(value)
        if isinstance(value, dict):
            return {mend_key(key): mend(item, inner) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [mend(item, inner) for item in value]
        return mend(plain(value), inner)
    except Exception:
        return as_text(value)


def main():
    path, _, name = sys.argv[1].rpartition("::")
    sys.argv = [path]
    sys.path[:1] = [os.path.dirname(os.path.abspath(path)), os.getcwd()]
    # Under its own name, so that pickle and multiprocessing can import it again.
    module_name = os.path.splitext(os.path.basename(path))[0]
    loader = importlib.machinery.SourceFileLoader(module_name, os.path.abspath(path))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader(module_name, loader))
    sys.modules.setdefault(module_name, module)
    loader.exec_module(module)

    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if inspect.isfunction(value) and value.__module__ == module_name]
        sys.exit("%s has no function %s; it has: %s" % (path, name, ", ".join(own) or "none"))
    result_path = os.environ["GPUDEV_RESULT"]
    value = function()
    if inspect.iscoroutine(value):
        import asyncio

        # Python 3.6 has no asyncio.run.
        run = getattr(asyncio, "run", None) or asyncio.get_event_loop().run_until_complete
        value = run(value)
    if value is None:
        return
    try:
        text = json.dumps(value, default=plain)
    except Exception:
        text = json.dumps(mend(value))
    with open(result_path, "w", encoding="utf-8") as result:
        result.write(text)


main()
