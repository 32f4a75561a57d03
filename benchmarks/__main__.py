"""Time anypad beside its peers and a copy, and write the figures to docs/performance.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anypad
from benchmarks import report
from benchmarks.measure import measure

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(report.PARTS)}; all by default"
    )
    parts = parser.parse_args().parts or list(report.PARTS)
    unknown = set(parts) - set(report.PARTS)
    if unknown:
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(report.PARTS)}")
    for part in parts:
        results = {}
        for threads in sorted({1, anypad.get_num_threads()}):
            print(f"Timing {part} on {threads} of the CPUs...", flush=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[threads] = process.submit(measure, part, threads).result()
        text = report.PARTS[part](results)
        report.rewrite(DOCS / "performance.md", {part: text, "machine": report.machine()})
        if part == "arrays":
            report.draw(results[1], DOCS / "performance.svg")
        print(f"\n{text}\n")
    print(f"Written to {DOCS / 'performance.md'}")


if __name__ == "__main__":
    main()
