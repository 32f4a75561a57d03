import os
import pickle
import resource
import signal
import tracemalloc
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from anypad import PadError
from anypad.onnx_graph import external_data, files


def weighted(scale=1):
    """Weights in the main graph, in a Constant, in a branch and in a function."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19, "local": 1]>
        g (bool c) => (float[?] y) <float[1] a = {0}> {
            b = Constant<value = float[1] {0}>()
            y = If(c) <then_branch = t () => (float[?] p) <float[1] d = {0}> { p = Add(a, d) },
                       else_branch = e () => (float[?] q) { q = local.F(b) }> }
        <domain: "local", opset_import: ["": 19]>
        F (v) => (r) { k = Constant<value = float[1] {0}>()  r = Add(v, k) }""")
    for i, tensor in enumerate(weights(model)):
        array = np.arange(1500, dtype=np.float32) * scale + i
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model


def weights(model):
    constant, branch = model.graph.node
    return [
        model.graph.initializer[0],
        constant.attribute[0].t,
        branch.attribute[0].g.initializer[0],
        model.functions[0].node[0].attribute[0].t,
    ]


def values(model):
    return [numpy_helper.to_array(tensor).tolist() for tensor in weights(model)]


def write(path, location="weights.bin", scale=1):
    options = {"location": location, "convert_attribute": True}
    onnx.save(weighted(scale), path, save_as_external_data=True, **options)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        if entry.key == key:
            entry.value = value
    path.write_bytes(model.SerializeToString())
    return path


@contextmanager
def full_disk(size):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.SIG_IGN
    handler = signal.signal(signal.SIGXFSZ, handler)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


class TestLoad:
    def test_external_weights_stay_on_disk(self, tmp_path):
        loaded = files.load(write(tmp_path / "m.onnx"))
        assert loaded.folder == tmp_path
        assert not any(tensor.raw_data for tensor in weights(loaded.proto))
        last = external_data.embedded(weights(loaded.proto)[-1], loaded.folder)
        assert numpy_helper.to_array(last).tolist() == values(weighted())[-1]

    @pytest.mark.parametrize(
        ("data", "words"),
        [
            (b"", "empty"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
            (pickle.dumps({"weight": 1}), "torch"),
            (b"<!DOCTYPE html>", "web page"),
            (b"some notes\n", "not an ONNX model"),
            (numpy_helper.from_array(np.ones(3)).SerializeToString(), "damaged"),
        ],
    )
    def test_another_kind_of_file_is_named(self, tmp_path, data, words):
        path = tmp_path / "m\n.onnx"
        path.write_bytes(data)
        with pytest.raises(PadError, match=words) as caught:
            files.load(path)
        assert "\n" not in str(caught.value)

    def test_a_zip_a_folder_a_pipe_and_no_file(self, tmp_path):
        with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
            archive.writestr("data.pkl", "")
        os.mkfifo(tmp_path / "pipe")
        for name, words in {
            "zip": "torch",
            "": "a folder",
            "pipe": "pipe",
            "no": "No such",
        }.items():
            with pytest.raises(PadError, match=words):
                files.load(tmp_path / name)

    def test_a_file_cut_anywhere_is_refused(self, tmp_path):
        data = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
            g (float[n] x, int64[2] w) => (float[?] y) { y = Pad(x, w) }""").SerializeToString()
        for size in range(1, len(data)):
            path = tmp_path / "m.onnx"
            path.write_bytes(data[:size])
            with pytest.raises(PadError, match="truncated"):
                files.load(path)

    def test_graphs_nested_past_protobuf_are_refused(self, tmp_path):
        model = weighted()
        graph = model.graph
        for _ in range(40):
            graph = graph.node.add().attribute.add().g
        graph.name = "deep"
        path = tmp_path / "m.onnx"
        path.write_bytes(model.SerializeToString())
        with pytest.raises(PadError, match="nest"):
            files.load(path)

    def test_text_that_is_not_utf8_is_spelled_out(self, tmp_path):
        model = weighted()
        model.graph.node[0].doc_string = "caf@@.py"
        model.graph.node[0].output[0] = model.graph.initializer[0].name = "caf@@"
        damaged = onnx.load_model_from_string(model.SerializeToString().replace(b"@@", b"\xe9s"))
        graph = files.load(damaged).proto.graph
        assert graph.node[0].doc_string == r"caf\xe9s.py"
        assert graph.node[0].output[0] == graph.initializer[0].name == r"caf\xe9s"
        assert damaged.graph.node[0].doc_string == b"caf\xe9s.py"

    def test_short_or_missing_data_is_refused(self, tmp_path):
        path, data = write(tmp_path / "m.onnx"), tmp_path / "weights.bin"
        os.truncate(data, data.stat().st_size - 1)
        with pytest.raises(PadError, match="are needed"):
            files.load(path)
        data.unlink()
        with pytest.raises(PadError, match=r"'weights\.bin' .* is missing"):
            files.load(path)

    @pytest.mark.parametrize(
        ("key", "value", "words"),
        [
            ("location", "../weights.bin", "outside the model's folder"),
            ("location", "sub/../../weights.bin", "outside the model's folder"),
            ("location", "{outside}", "outside the model's folder"),
            ("location", "link", "leaves the model's folder"),
            ("location", "a\0b", "missing"),
            ("offset", "-4", "wrong offset"),
            ("offset", "x", "wrong offset"),
            ("length", "8", "wrong offset, length"),
        ],
    )
    def test_a_bad_reference_is_refused(self, tmp_path, key, value, words):
        write(tmp_path / "other.onnx")
        folder = tmp_path / "model"
        folder.mkdir()
        outside = tmp_path / "weights.bin"
        (folder / "link").symlink_to(outside)
        path = with_entry(write(folder / "m.onnx"), key, value.format(outside=outside))
        with pytest.raises(PadError, match=words):
            files.load(path)

    def test_a_model_hub_cache_of_links_is_read(self, tmp_path):
        blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
        for folder in (blobs, snapshot):
            folder.mkdir()
        write(blobs / "m.onnx")
        for number, name in enumerate(("m.onnx", "weights.bin")):
            (snapshot / name).symlink_to((blobs / name).rename(blobs / str(number)))
        out = tmp_path / "out.onnx"
        files.save(files.load(snapshot / "m.onnx"), out)
        assert values(onnx.load(out)) == values(weighted())


class TestSave:
    def test_a_plain_model_is_one_file(self, tmp_path):
        out = tmp_path / "out.onnx"
        assert files.save(files.load(weighted()), out) == [out]
        assert contents(tmp_path) == {"out.onnx": weighted().SerializeToString()}

    @pytest.mark.parametrize("location", ["weights.bin", "out.onnx.data"])
    def test_the_input_is_never_touched(self, tmp_path, location):
        loaded = files.load(write(tmp_path / "m.onnx", location))
        before, proto = contents(tmp_path), loaded.proto.SerializeToString()
        out = tmp_path / "out.onnx"
        first = files.save(loaded, out)
        assert files.save(loaded, out) == first
        assert before.items() <= contents(tmp_path).items()
        assert loaded.proto.SerializeToString() == proto
        for name in before:
            (tmp_path / name).unlink()
        assert values(onnx.load(out)) == values(weighted())

    def test_the_data_of_a_renamed_model_is_not_replaced(self, tmp_path):
        out = tmp_path / "out.onnx"
        kept = write(out, "out.onnx.data", 2).rename(tmp_path / "v1.onnx")
        files.save(files.load(write(tmp_path / "m.onnx")), out)
        assert values(onnx.load(kept)) == values(weighted(2))

    def test_saving_in_place_keeps_the_data_file(self, tmp_path):
        path = write(tmp_path / "m.onnx")
        loaded = files.load(path)
        loaded.proto.doc_string = "changed"
        assert files.save(loaded, path) == [path]
        assert onnx.load(path).doc_string == "changed"

    @pytest.mark.parametrize(
        ("name", "words"), [("weights.bin", "weights"), ("", "folder"), ("no/out", "no folder")]
    )
    def test_a_bad_destination_is_refused(self, tmp_path, name, words):
        loaded = files.load(write(tmp_path / "m.onnx"))
        with pytest.raises(PadError, match=words):
            files.save(loaded, tmp_path / name)

    @pytest.mark.parametrize("external", [False, True])
    def test_a_failed_write_changes_nothing(self, tmp_path, external):
        loaded = files.load(write(tmp_path / "m.onnx") if external else weighted())
        out = tmp_path / "out.onnx"
        files.save(loaded, out)
        before = contents(tmp_path)
        with full_disk(5000), pytest.raises(PadError, match="cannot write"):
            files.save(loaded, out)
        assert contents(tmp_path) == before

    def test_external_data_needs_the_models_folder(self, tmp_path):
        loaded = replace(files.load(write(tmp_path / "m.onnx")), folder=None)
        with pytest.raises(PadError, match="give the model's path"):
            files.save(loaded, tmp_path / "out.onnx")

    def test_weights_are_streamed_from_offsets_past_32_bits(self, tmp_path):
        model, size, offset = weighted(), 2**26, 2**32
        huge = model.graph.initializer.add(name="huge", dims=[size], data_type=2, data_location=1)
        huge.external_data.add(key="location", value="huge.bin")
        huge.external_data.add(key="offset", value=str(offset))
        path = tmp_path / "m.onnx"
        path.write_bytes(model.SerializeToString())
        with (tmp_path / "huge.bin").open("wb") as file:
            file.seek(offset + size - 3)
            file.write(b"end")
        tracemalloc.start()
        try:
            _, data = files.save(files.load(path), tmp_path / "out.onnx")
            assert tracemalloc.get_traced_memory()[1] < 2**25
        finally:
            tracemalloc.stop()
        with data.open("rb") as file:
            file.seek(size - 3)
            assert file.read() == b"end"

    def test_a_model_too_large_for_one_file_gets_a_data_file(self, tmp_path, monkeypatch):
        monkeypatch.setattr(files, "_LARGEST_PROTO", 10_000)
        out, data = files.save(files.load(weighted()), tmp_path / "out.onnx")
        assert out.stat().st_size < 10_000 < data.stat().st_size
        assert values(onnx.load(out)) == values(weighted())
