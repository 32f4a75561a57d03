"""Convert the models whose name holds one of the texts, or all of them.

It exits with 1 if anypad gave a file that is not right, and did not say so.
"""

import argparse
import importlib
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch

from benchmarks.census import draw, judge
from benchmarks.census.judge import ANNOUNCED, FAILS, RIGHT, VERDICTS, Result
from benchmarks.census.models import CASES

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "executorch": "ExecuTorch"}
TOOLS = {"torch": judge.with_torch, "anypad": judge.with_anypad}
TIME_LIMIT = 600


def in_a_child(job, *arguments):
    """Some runtimes crash on valid models, and some converters change torch for good."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)

    def work():
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            sender.send(job(*arguments))
        except Exception as error:
            sender.send(Result(FAILS, repr(error)[:400]))

    child = forking.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(TIME_LIMIT) else Result(FAILS, "took too long")
    except EOFError:
        return Result(FAILS, "crashed")
    finally:
        child.kill()
        child.join()


def results_of(name, targets, tools):
    case = CASES[name]
    wanted = judge.expected(case)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            for tool in tools:
                result = in_a_child(TOOLS[tool], case, wanted, target, Path(folder))
                results[target, tool] = result
                heading = f"{name}, {target}, {tool} ({result.seconds:.0f} s): {result.verdict}"
                print("; ".join(filter(None, [heading, result.detail])), flush=True)
    return results


def table(results):
    rows = [["Runtime", "Converter", *map(str.capitalize, VERDICTS)], ["---"] * 6]
    for target, tool in results[0]:
        counts = Counter(each[target, tool].verdict for each in results)
        rows.append([TITLES[target], tool, *(str(counts[verdict]) for verdict in VERDICTS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=[""])
    parser.add_argument("--target", action="append", choices=TITLES)
    parser.add_argument("--tool", action="append", choices=TOOLS)
    options = parser.parse_args()
    targets = options.target or list(TITLES)
    names = [name for name in CASES if any(text in name for text in options.texts)]
    if not names:
        parser.error(f"no model has such a name; they are {', '.join(CASES)}")
    if draw.drawn() != list(CASES):
        print("These versions of the libraries would give another draw than the census's.")
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Imported once, and not in each child. A missing runtime stops the census here.
    for module in ("onnxscript.function_libs.torch_lib.ops", "anypad.conversion.pipeline"):
        importlib.import_module(module)
    for target in targets:
        importlib.import_module(target.replace("executorch", "executorch.exir"))
    results = [results_of(name, targets, options.tool or list(TOOLS)) for name in names]
    print(f"\n{table(results)}")
    ours = (r.verdict for each in results for (_, tool), r in each.items() if tool == "anypad")
    return all(verdict in (RIGHT, ANNOUNCED) for verdict in ours)


if __name__ == "__main__":
    sys.exit(not main())
