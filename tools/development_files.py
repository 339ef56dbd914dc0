"""What a user's build needs beside the library: the headers, and the files for CMake and pkg-config."""

import re

from package_metadata import PROJECT, ROOT

INCLUDE = re.compile(r'^#include "(.+?)"', re.MULTILINE)
OUTERMOST = ["refluent.h", "refluent_c.h", "c_api/refluent_c.f90"]
TEMPLATES = {"tools/cmake": "lib/cmake/Refluent", "tools/pkgconfig": "lib/pkgconfig"}


def texts() -> dict[str, str]:
    """The text of each, by its path under a prefix whose lib/ has librefluent.so."""
    files = {}
    headers = list(OUTERMOST)
    for header in headers:
        text = (ROOT / header).read_text(encoding="utf-8")
        headers += [name for name in INCLUDE.findall(text) if name not in headers]
        # The others go in refluent/, since names such as graph/ are anyone's.
        place = header.rpartition("/")[2] if header in OUTERMOST else f"refluent/{header}"
        files[f"include/{place}"] = INCLUDE.sub(r'#include "refluent/\1"', text)
    for source, folder in TEMPLATES.items():
        for file in sorted((ROOT / source).iterdir()):
            text = file.read_text(encoding="utf-8").replace("@VERSION@", PROJECT["version"])
            files[f"{folder}/{file.name}"] = text.replace("@DESCRIPTION@", PROJECT["description"])
    return files
