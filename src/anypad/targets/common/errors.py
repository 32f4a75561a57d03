"""Turn a converter's error into one line that names the operator and the user's code."""

import re

from torch.export import ExportedProgram

from anypad.capture.programs import nodes_of
from anypad.capture.source_lines import user_line
from anypad.core.errors import PadError, causes
from anypad.verify.modules.reference import culprit_of
from anypad.verify.runtime import Culprit
from anypad.verify.worker import Failure


def refusal(who: str, error: BaseException, program: ExportedProgram) -> PadError:
    chain = causes(error)
    words = Failure.of(chain[-1], first_paragraph=True).message
    culprit = operator_named_in("\n".join(map(str, reversed(chain))), program)
    if culprit is None:
        return PadError(f"{who} fails: {words}")
    place = f"{culprit.operator} ({culprit.source})" if culprit.source else culprit.operator
    return PadError(f"{who} fails at the operator {place}: {words}")


def operator_named_in(text: str, program: ExportedProgram) -> Culprit | None:
    """The first of torch's operators that a message names, as `aten.add`, `aten::add` or 'add'.

    It is a hint for the user. No status depends on it.
    """
    nodes = (node for node in reversed(nodes_of(program)) if node.op == "call_function")
    known = {culprit.operator: culprit for culprit in map(culprit_of, nodes)}
    certain = re.findall(r"target=torch\.ops\.\w+\.(\w+)", text)
    likely = re.findall(r"(?:aten\.|aten::|torch\.|F\.|['\"`])(\w+)", text)
    names = certain or [name for name in likely if name in known]
    if not names:
        return None
    name = names[0]
    # A decomposition may have dropped a prefix, such as that of `special_zeta`.
    own = known.get(name) or next((c for n, c in known.items() if n.endswith(f"_{name}")), None)
    return Culprit(name, user_line(text) or (own.source if own else ""))
