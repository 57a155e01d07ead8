"""Run mypy on a tree of links laid out as installed, since the source folders are not named as the packages."""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    settings = ROOT / "pyproject.toml"
    folders = tomllib.loads(settings.read_text())["tool"]["setuptools"]["package-dir"]
    sources = {
        Path(*package.split("."), source.relative_to(ROOT / folder)): source
        for package, folder in folders.items()
        for source in (ROOT / folder).rglob("*.py*")
        if source.suffix in (".py", ".pyi")
    }
    with tempfile.TemporaryDirectory() as tree:
        for installed, source in sources.items():
            link = tree / installed
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
        command = [
            sys.executable,
            "-m",
            "mypy",
            "--config-file",
            settings,
            "--cache-dir",
            ROOT / ".mypy_cache",
            "forno",
        ]
        result = subprocess.run(command, cwd=tree, stdout=subprocess.PIPE, text=True)
    names = {str(installed): str(source.relative_to(ROOT)) for installed, source in sources.items()}
    print(re.sub(r"(?m)^[^:\n]+", lambda path: names.get(path[0], path[0]), result.stdout), end="")
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
