"""Convert the models whose name holds one of the texts, or all of them.

It exits with 1 if anypad gave a file that is not right, and did not say so.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch

from benchmarks.census import draw, judge
from benchmarks.census.judge import ANNOUNCED, FAILS, RIGHT, VERDICTS, Result
from benchmarks.census.models import CASES, LIBRARIES

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "executorch": "ExecuTorch"}
TOOLS = {"torch": judge.with_torch, "anypad": judge.with_anypad}
CPU_LIMIT, TIME_LIMIT = 120, 900
"""In seconds, for one conversion and its runs."""


def in_a_child(job, *arguments):
    """Some runtimes crash on valid models, and some converters change torch for good."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)

    def work():
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT, CPU_LIMIT + 10))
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
        child.join()
        return Result(FAILS, "took too long" if child.exitcode == -signal.SIGXCPU else "crashed")
    finally:
        child.kill()
        child.join()


def verdicts_on(target, names, tools, folder):
    """For each tool, how many models got each verdict."""
    judge.warm_up(target)
    gc.freeze()
    counts = {tool: Counter() for tool in tools}
    for name in names:
        case, own_folder = CASES[name], folder / name
        own_folder.mkdir(parents=True, exist_ok=True)
        wanted = judge.expected(case)
        for tool in tools:
            result = in_a_child(TOOLS[tool], case, wanted, target, own_folder)
            counts[tool][result.verdict] += 1
            heading = f"{name}, {target}, {tool} ({result.seconds:.0f} s): {result.verdict}"
            print("; ".join(filter(None, [heading, result.detail])), flush=True)
    return counts


def table(results):
    rows = [["Runtime", "Converter", *map(str.capitalize, VERDICTS)], ["---"] * 6]
    for target, by_tool in results.items():
        for tool, counts in by_tool.items():
            rows.append([TITLES[target], tool, *(str(counts[verdict]) for verdict in VERDICTS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=[""])
    parser.add_argument("--target", action="append", choices=TITLES)
    parser.add_argument("--tool", action="append", choices=TOOLS)
    parser.add_argument("--each", type=int, help="only the first so many of each library")
    options = parser.parse_args()
    # In this order, since ExecuTorch's converter changes torch for good.
    targets = [target for target in TITLES if target in (options.target or TITLES)]
    tools = [tool for tool in TOOLS if tool in (options.tool or TOOLS)]
    rounds = list(zip(*LIBRARIES.values(), strict=True))[: options.each]
    names = [f"{lib}/{name}" for row in rounds for lib, name in zip(LIBRARIES, row, strict=True)]
    names = [name for name in names if any(text in name for text in options.texts)]
    if not names:
        parser.error(f"no model has such a name; they are {', '.join(CASES)}")
    if draw.drawn() != list(CASES):
        print("These versions of the libraries would give another draw than the census's.")
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        results = {target: verdicts_on(target, names, tools, Path(folder)) for target in targets}
    print(f"\n{table(results)}")
    ours = sum((by_tool.get("anypad", Counter()) for by_tool in results.values()), Counter())
    return ours.keys() <= {RIGHT, ANNOUNCED}


if __name__ == "__main__":
    sys.exit(not main())
