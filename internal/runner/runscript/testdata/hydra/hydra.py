"""Stands in for hydra-core and omegaconf where they are not installed. Its configs are JSON, which is YAML too."""

import contextlib
import functools
import inspect
import json
import os
import sys
import types

version = sys.modules["hydra.version"] = types.SimpleNamespace(getbase=lambda: "1.3")
sys.modules["omegaconf"] = types.SimpleNamespace(OmegaConf=types.SimpleNamespace(to_container=dict))
folders = []


@contextlib.contextmanager
def initialize_config_dir(config_dir, version_base):
    folders.append(config_dir)
    yield
    folders.pop()


def compose(config_name, overrides, return_hydra_config=False):
    with open(os.path.join(folders[-1], config_name + ".yaml")) as file:
        config = json.load(file)
    for override in overrides:
        key, _, text = override.partition("=")
        *parents, leaf = key.split(".")
        branch = functools.reduce(dict.get, parents, config)
        if leaf not in branch:
            sys.exit(f"Could not override '{key}'")
        branch[leaf] = text[1:-1].replace("\\'", "'") if text.startswith("'") else json.loads(text)
    return {**config, "hydra": {"runtime": {"choices": {}}}} if return_hydra_config else config


def main(version_base, config_path, config_name):
    def decorate(task_function):
        @functools.wraps(task_function)
        def decorated_main():
            if os.environ.get("HYDRA_MAIN_MODULE", task_function.__module__) != "__main__":
                sys.exit("Primary config module not found")
            folder = os.path.dirname(inspect.getfile(inspect.unwrap(task_function)))
            with initialize_config_dir(os.path.join(folder, config_path), version_base):
                task_function(compose(config_name, sys.argv[1:]))

        return decorated_main

    return decorate
