"""pyproject.toml, from which users and a cluster's machines install."""

import ast
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dgsweep import ray_internals

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RANGES = {
    canonicalize_name(needed.name): needed.specifier
    for needed in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["llm"]
    )
}


def test_every_range_holds_the_tested_version_and_no_later_major_one():
    pins = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:])
    tested = {canonicalize_name(name): version for name, version in pins}
    for name, allowed in RANGES.items():
        assert tested[name] in allowed, name
        assert str(int(tested[name].partition(".")[0]) + 1) not in allowed, name
    assert tested["ray"].startswith(f"{ray_internals.TESTED_VERSION}.")


def test_everything_that_the_source_imports_is_a_dependency():
    imported = set()
    for path in [*ROOT.glob("orchestrator/**/*.py"), *ROOT.glob("trainers/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported}
    providers = metadata.packages_distributions()
    for package in packages - sys.stdlib_module_names - {"dgsweep", "dgsweep_trainers"}:
        assert RANGES.keys() & map(canonicalize_name, providers[package]), package
