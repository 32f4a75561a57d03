"""Save the models of several buckets together."""

from collections.abc import Collection, Mapping
from pathlib import Path

from anypad import saving
from anypad.targets.common.interface import Built


def write(models: Mapping[Path, Built], path: Path) -> None:
    """Write the models into an empty folder. ONNX models share one file of weights."""
    if not models[path].source.target.writes_onnx:
        for own, model in models.items():
            model.write(own)
        return
    from anypad.onnx_graph import shared_weights

    protos = {own: model.model() for own, model in models.items()}
    shared_weights.write(protos, path.with_name(_data_name(path)))


def save(
    built: Built, models: Mapping[Path, Built], path: Path, inputs: Collection[Path]
) -> list[Path]:
    """Save all the models or none. The user named one file, so any other in the way is kept."""
    target = built.source.target
    if not target.writes_onnx:
        return saving.save(path, built.write, suffixes=target.suffixes, inputs=inputs)
    from anypad.onnx_graph import files, shared_weights

    def is_earlier_output(file: Path) -> bool:
        model = file if file in models else path
        return shared_weights.is_part_of(model, _data_name(path))

    files.check_destination(None, path, inputs)
    return saving.save(path, built.write, inputs=inputs, is_earlier_output=is_earlier_output)


def _data_name(path: Path) -> str:
    return f"{path.name}.data"
