"""A macro that lets C++ include text as a string."""

def embedded_text(name, srcs):
    """Writes NAME.inc: one raw string literal that holds the sources, in order, less their `#` includes and pragmas.

    Args:
      name: The target's name.
      srcs: Text files.
    """
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".inc"],
        cmd = """(echo 'R"text('; grep -hvE '^#(include|pragma once)' $(SRCS); echo ')text"') >$@""",
    )
