"""Runs a benchmark, and replaces its section of docs/performance.md with the output."""

import argparse
import re
import subprocess
import sys

from benchmarks.harness import ROOT

PERFORMANCE_PAGE = ROOT / "docs" / "performance.md"
SECTION_PATTERN = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def replace_section(name, options, output):
    command = " ".join([f"python -m benchmarks.{name}", *options])
    section = f"<!-- {name} -->\n```sh\n{command}\n```\n\n{output.strip()}\n<!-- end -->"
    PERFORMANCE_PAGE.write_text(
        SECTION_PATTERN.sub(
            lambda match: section if match[1] == name else match[0], PERFORMANCE_PAGE.read_text()
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SECTION_PATTERN.findall(PERFORMANCE_PAGE.read_text()))
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to the benchmark")
    args = parser.parse_args()
    command = [sys.executable, "-m", f"benchmarks.{args.name}", *args.options]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(result.stdout)
    if result.returncode:
        raise SystemExit("the benchmark failed, so the page is unchanged")
    replace_section(args.name, args.options, result.stdout)


if __name__ == "__main__":
    main()
