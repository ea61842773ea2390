"""The picture in docs/architecture.md is the graph of imports."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports_between_packages():
    packages = {path.parent.name for path in ROOT.glob("tsf/*/__init__.py")}
    imports = defaultdict(set)
    for package in packages:
        for path in (ROOT / "tsf" / package).rglob("*.py"):
            source = path.read_text("utf-8")
            lines = re.findall(r"^ *from tsf(?:\.(\w+)| import (.*))", source, re.M)
            named = {name for line in lines for name in re.findall(r"\w+", " ".join(line))}
            imports[package] |= named & packages - {package}
    return imports


def test_the_picture_has_each_import_that_no_others_imply():
    imports = imports_between_packages()

    def below(package):
        return imports[package].union(*map(below, imports[package]))

    arrows = {
        (package, other)
        for package, others in imports.items()
        for other in others.difference(*map(below, others))
    }
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    drawn = re.findall(r"^ +(\w+) --> (.*)", page, re.M)
    assert {(a, b) for a, others in drawn for b in others.split(" & ")} == arrows
