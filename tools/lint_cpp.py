"""Runs clang-format and clang-tidy over the C++ sources, or over the folders named.

Most of clang-tidy's time goes into the standard headers, so it reads each folder as one unit. A
folder whose files cannot be joined, as when two define the same local name, goes file by file.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PROGRAM = re.compile(r"\b(int main|void fuzz)\(")


def sources_in(folders: list[Path], *suffixes: str) -> list[Path]:
    return sorted(p for folder in folders for p in folder.rglob("*") if p.suffix in suffixes)


def compile_flags() -> list[str]:
    """Every definition and include path of the build. Enforcing the layers is the build's job."""
    found: dict[str, None] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = " ".join(map(shlex.quote, shlex.split(entry["command"])))
        for word in shlex.split(words.replace("-isystem ", "-isystem")):
            if word.startswith(("-isystem", "-DINSITU")):
                found[word] = None
    return ["-std=c++20", "-w", f"-I{ROOT}/src", f"-I{ROOT}/include", *found]


def tidy(files: list[Path], flags: list[str]) -> str:
    """The findings in these files and in their folder's headers."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        own_folder = f"--header-filter=^{re.escape(str(files[0].parent))}/[^/]*$"
        config = f"--config-file={ROOT}/.clang-tidy"
        command = ["clang-tidy-19", "--quiet", config, own_folder, unit.name, "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if len(files) > 1 and "[clang-diagnostic-error]" in done.stdout:
        reason = next(line for line in done.stdout.splitlines() if "diagnostic-error]" in line)
        print(f"Going file by file, which is slower, because of\n  {reason}", flush=True)
        return "".join(tidy([file], flags) for file in files)
    return (done.stdout or done.stderr) if done.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--format", action="store_true", help="only reformat, in place")
    options = parser.parse_args()
    named = [folder.resolve() for folder in options.folders]

    everywhere = [ROOT / name for name in ("src", "include", "tests", "examples", "bench")]
    files = sources_in(named or everywhere, ".c", ".cpp", ".h")
    mode = ["-i"] if options.format else ["--dry-run", "--Werror"]
    formatted = subprocess.run(["clang-format-19", *mode, *files], check=False).returncode == 0
    if options.format:
        return 0 if formatted else 1

    units: dict[Path, list[Path]] = {}
    for file in sources_in(named or everywhere, ".cpp"):
        # Outside src, a folder may hold several programs.
        is_program = ROOT / "src" not in file.parents and PROGRAM.search(file.read_text())
        units.setdefault(file if is_program else file.parent, []).append(file)
    flags = compile_flags()
    with ThreadPoolExecutor(options.jobs) as pool:
        largest_first = sorted(units.values(), key=len, reverse=True)
        findings = "".join(pool.map(lambda unit: tidy(unit, flags), largest_first))
    print(findings or f"clang-tidy found nothing in {len(units)} units")
    return 0 if formatted and not findings else 1


if __name__ == "__main__":
    sys.exit(main())
