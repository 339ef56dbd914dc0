"""Lists the public Python names, their arguments and the command's flags, one on a line: interface.py >FILE"""

import ast
import re
import subprocess
from pathlib import Path

import refluent as rf


def arguments_of(name, arguments):
    """A caller relies on an argument's place, on its keyword, and on being able to leave it out."""
    positional = arguments.posonlyargs + arguments.args
    optional = positional[len(positional) - len(arguments.defaults) :]
    optional += [argument for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults) if default]
    yield from (f"{name} takes argument {place}" for place in range(len(arguments.posonlyargs)))
    yield from (f"{name} takes {each.arg} at {positional.index(each)}" for each in arguments.args)
    yield from (f"{name} takes {each.arg}=" for each in arguments.args + arguments.kwonlyargs)
    yield from (f"{name} can go without {each.arg}" for each in optional if each not in arguments.posonlyargs)


def names_in(prefix, nodes):
    for node in nodes:
        if isinstance(node, ast.AnnAssign):
            yield f"{prefix}.{node.target.id}"
        elif isinstance(node, ast.ClassDef):
            yield f"{prefix}.{node.name}"
            yield from names_in(f"{prefix}.{node.name}", node.body)
        elif isinstance(node, ast.FunctionDef):
            yield f"{prefix}.{node.name}"
            yield from arguments_of(f"{prefix}.{node.name}", node.args)


def python_interface():
    yield from (f"rf.{name}" for name in dir(rf) if not name.startswith("_"))
    package = Path(rf.__file__).parent
    for source in package.glob("_[a-z]*.py"):
        public = [node for node in ast.parse(source.read_text()).body if getattr(node, "name", "") in rf.func.__all__]
        yield from (line for line in names_in("rf.func", public) if "._" not in line)
    for stub in set(package.glob("*.pyi")) - {package / "_core.pyi"}:
        yield from names_in("rf" if stub.stem == "__init__" else f"rf.{stub.stem}", ast.parse(stub.read_text()).body)


def command_interface(*command):
    text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    options, _, subcommands = text.partition("SUBCOMMANDS:")
    yield " ".join(command)
    for flags in re.findall(r"^ {2,10}(-[\w-]+(?:, +-[\w-]+)*)", options, re.MULTILINE):
        yield from (" ".join([*command, flag]) for flag in re.split(", +", flags))
    for name in re.findall(r"^  (\w+) ", subcommands, re.MULTILINE):
        yield from command_interface(*command, name)


def interface():
    return {*python_interface(), *command_interface("refluent")}


if __name__ == "__main__":
    print("\n".join(sorted(interface())))
