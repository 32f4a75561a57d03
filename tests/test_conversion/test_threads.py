import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch.nn.functional as F
from support.capturing import as_module
from support.converting import along, noise

import anypad
from anypad.targets.common.quiet import quietly


def test_threads_convert_at_once_and_leave_the_process_as_it_was():
    def in_doubt(x):
        return F.pad(x * 2 if x.size(-1) == 17 else x.sin(), (2, 1), "circular")

    def convert(target):
        module, sizes = as_module(in_doubt), along(2, 8, 20)
        return anypad.convert(module, (noise(1, 2, 9),), target, verify=False, **sizes).report

    targets = ["coreml", "tensorrt", "coreml"]
    before = sys.stdout, sys.stderr, logging.root.manager.disable
    with warnings.catch_warnings(record=True) as seen, ThreadPoolExecutor(3) as pool:
        warnings.simplefilter("always")
        reports = list(pool.map(convert, targets))
    assert [report.target for report in reports if not report.ok] == targets
    assert sum(each.category is anypad.PadWarning for each in seen) == len(targets)
    assert (sys.stdout, sys.stderr, logging.root.manager.disable) == before


def test_a_quiet_converter_does_not_silence_another_thread(capsys, caplog):
    def speak(words):
        print(words, file=sys.stderr)
        logging.getLogger("application").warning(words)

    with quietly():
        speak("noise")
        other = threading.Thread(target=speak, args=["news"])
        other.start()
        other.join()
    assert capsys.readouterr().err == "news\n" and caplog.messages == ["news"]
