"""Reading a model leaves its large weights in the file."""

import hashlib
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.loading.load import load
from epcheck.model.graph import graph_digest
from epcheck.model.weights import read_structure, read_without_weights


def save(path, size=20_000):
    rng = np.random.default_rng(0)
    sizes = {"first": size, "small": 1, "last": size}
    weights = [numpy_helper.from_array(rng.random(n, "f"), name) for name, n in sizes.items()]
    weights[0].data_location = onnx.TensorProto.DEFAULT  # as onnx.load leaves it
    weights[0].doc_string = "a field after the values"
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [size]) for name in "xy")
    node = helper.make_node("Sum", ["x", *sizes], ["y"])
    proto = helper.make_model(helper.make_graph([node], "g", [x], [y], weights))
    path.write_bytes(proto.SerializeToString())
    return proto


def test_large_weights_refer_to_their_bytes_in_the_file(tmp_path):
    whole = save(tmp_path / "m.onnx")
    proto = read_without_weights(tmp_path / "m.onnx")
    assert [len(tensor.raw_data) for tensor in proto.graph.initializer] == [0, 4, 0]
    onnx.load_external_data_for_model(proto, str(tmp_path))
    whole.graph.initializer[2].data_location = onnx.TensorProto.DEFAULT
    assert proto == whole


@pytest.mark.parametrize("name", ["m.onnx", "c:m.onnx", "\udcff.onnx"])
def test_loading_keeps_the_digests_and_holds_no_weights(tmp_path, name):
    whole = save(tmp_path / name, size=2_000_000)
    load(Case("m", tmp_path / name), tmp_path)  # fills the caches of onnx's schemas
    tracemalloc.start()
    model = load(Case("m", tmp_path / name), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
    assert model.digest == hashlib.sha256(whole.SerializeToString()).hexdigest()
    assert model.graph_digest == graph_digest(whole)


def test_a_damaged_file_is_refused_exactly_if_protobuf_refuses_it(tmp_path):
    path = tmp_path / "m.onnx"
    content = save(path).SerializeToString()
    middle = content.index(b"a field after")
    places = [
        *range(1, 90),
        *range(middle - 5, middle + 70),
        *range(len(content) - 50, len(content)),
    ]
    damaged = [content[:place] for place in places]
    damaged += [
        content[:at] + byte + content[at + 1 :] for at in places for byte in (b"\0", b"\xfb")
    ]
    refused = 0
    for each in damaged:
        path.write_bytes(each)
        try:
            whole = onnx.ModelProto.FromString(each)
        except Exception:
            refused += 1
            with pytest.raises(InputError, match="not an ONNX model, or truncated"):
                read_structure(path)
        else:
            assert graph_digest(read_structure(path)) == graph_digest(whole)
    assert 100 < refused < len(damaged)
