"""Loading model files, ONNX text, external data and stored data sets."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.loading.load import checker_complaint, load, load_proto, load_text
from epcheck.model.types import TensorSpec

HEADER = '<ir_version: 9, opset_import: ["": 17]>\n'
SUB = "g (float[N,2] a, float[N,2] b, float[2] w) => (float[N,2] y, float[N,2] z)"
SUB = HEADER + SUB + " <float[2] w = {1, 2}> { y = Sub(a, b) z = Add(a, w) }"
WEIGHTED = """<ir_version: 9, opset_import: ["": 17], metadata_props: ["%s": "%s"]>
# café
g (float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }"""
GOOD = WEIGHTED % ("epcheck.weights w", "normal 1 0.5")
BINARY = onnx.parser.parse_model(SUB).SerializeToString()
ONES = np.ones((3, 2), np.float32)


@pytest.fixture
def load_file(tmp_path):
    def write_and_load(name, content):
        (tmp_path / name).write_bytes(content)
        return load(Case("case", tmp_path / name), tmp_path / "scratch")

    return write_and_load


def test_a_binary_model_is_used_in_place(load_file, tmp_path):
    model = load_file("m.onnx", BINARY)
    assert (model.name, model.path, model.dims) == ("case", tmp_path / "m.onnx", ("N",))
    assert model.inputs == tuple(TensorSpec(name, TensorProto.FLOAT, ("N", 2)) for name in "ab")
    assert model.path.read_bytes() == BINARY


def test_ops_include_subgraphs_and_the_functions_that_are_called(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "my": 1]>
    g (float[2] x, bool c) => (float[2] y) {
      a = If(c) <then_branch = t () => (float[2] p) { p = my.Used(x) },
                 else_branch = e () => (float[2] q) { q = Abs(x) }>
      y = Neg(a)
    }
    <domain: "my", opset_import: ["": 17]> Used (x) => (y) { a = Exp(x) y = Neg(a) }
    <domain: "my", opset_import: ["": 17]> Unused (x) => (y) { y = Sin(x) }"""
    assert load_text(text, tmp_path).ops == ("If", "Used", "Exp", "Neg", "Abs")


def test_declared_weights_become_initializers(tmp_path):
    model = load_text(GOOD, tmp_path)
    weight = numpy_helper.to_array(onnx.load(model.path).graph.initializer[0])
    assert [spec.name for spec in model.inputs] == ["x"]
    assert (weight.mean(), weight.std()) == pytest.approx((1, 0.5), abs=0.03)
    assert len(load_text(WEIGHTED % ("author", "someone"), tmp_path).inputs) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(load_file, tmp_path, encoding, newline):
    saved = load_file("m.onnxtxt", GOOD.replace("\n", newline).encode(encoding))
    assert saved.digest == load_text(GOOD, tmp_path).digest


def test_loads_that_share_a_scratch_folder_leave_one_whole_file(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        models = set(pool.map(lambda _: load_text(GOOD, tmp_path), range(8)))
    assert list(tmp_path.iterdir()) == [model.path for model in models]
    assert checker_complaint(models.pop()) is None


def test_load_proto_leaves_its_argument_alone(tmp_path):
    proto = onnx.load(load_text(GOOD, tmp_path).path)
    before = proto.SerializeToString()
    assert load_proto(proto, tmp_path / "other").path.read_bytes() == before
    assert proto.SerializeToString() == before


def test_a_model_that_the_checker_rejects_still_loads(tmp_path):
    assert "Nope" in checker_complaint(load_text(SUB.replace("Sub", "Nope"), tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"<html>Not found</html>", "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        ("m.onnx", SUB.encode(), "holds text"),
        ("m.onnx", BINARY.replace(b"Sub", b"S\xffb"), "not UTF-8"),
        ("m.onnxtxt", b"\x08\xff\xfe", "not UTF-8"),
        ("m.onnxtxt", SUB.replace("=>", "->").encode(), "syntax error.*line: 2"),
        ("m.onnxtxt", SUB.replace("N,2", "9" * 30).encode(), "syntax error"),
        ("m.onnxtxt", SUB.removeprefix(HEADER).encode(), "needs a header"),
        ("m.onnxtxt", GOOD.replace("weights w", "weights v").encode(), "no input 'v'"),
        ("m.onnxtxt", GOOD.replace("weights w", "weights x").encode(), "fixed shape"),
        ("m.onnxtxt", GOOD.replace("weights w", "wieghts w").encode(), "expected epcheck.weights"),
        ("m.onnxtxt", GOOD.replace("normal 1", "normal").encode(), "normal MEAN DEVIATION"),
        ("m.onnxtxt", GOOD.replace("64,64", "99999,99999").encode(), "over the limit"),
        ("m.onnxtxt", (WEIGHTED % ("epcheck.dims", "T=1")).encode(), "dimension 'T'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(load_file, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        load_file(name, content)


def test_a_model_cut_anywhere_is_refused(load_file):
    for length in range(1, len(BINARY)):
        try:
            model = load_file("m.onnx", BINARY[:length])
        except InputError:
            continue
        pytest.fail(f"loaded {model} from {length} bytes")


class TestExternalData:
    @pytest.fixture
    def case(self, tmp_path):
        proto = onnx.load(load_text(GOOD, tmp_path).path)
        (tmp_path / "m").mkdir()
        onnx.save(proto, tmp_path / "m/m.onnx", save_as_external_data=True, location="w.bin")
        return Case("m", tmp_path / "m/m.onnx")

    def test_it_is_part_of_the_digest(self, case, tmp_path):
        before = load(case, tmp_path).digest
        (tmp_path / "m/w.bin").write_bytes(bytes(64 * 64 * 4))
        assert load(case, tmp_path).digest != before

    def test_truncated_then_missing(self, case, tmp_path):
        (tmp_path / "m/w.bin").write_bytes(bytes(10))
        with pytest.raises(InputError, match=r"m.onnx: .*'w.bin'.*truncated"):
            load(case, tmp_path)
        (tmp_path / "m/w.bin").unlink()
        with pytest.raises(InputError, match=r"m.onnx: .*'w.bin'.*missing"):
            load(case, tmp_path)

    @pytest.mark.parametrize("location", ["../w.bin", "{tmp}/w.bin", "link.bin"])
    def test_it_may_not_lie_outside_the_folder(self, case, tmp_path, location):
        (tmp_path / "m/w.bin").rename(tmp_path / "w.bin")
        (tmp_path / "m/link.bin").symlink_to(tmp_path / "w.bin")
        proto = onnx.load(case.path, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location.format(tmp=tmp_path)
        case.path.write_bytes(proto.SerializeToString())
        with pytest.raises(InputError, match="outside the model's folder"):
            load(case, tmp_path)

    def test_a_download_cache_of_links_works(self, case, tmp_path):
        for name in ("m.onnx", "w.bin"):
            (tmp_path / name).symlink_to(tmp_path / "m" / name)
        linked = load(Case("m", tmp_path / "m.onnx"), tmp_path)
        assert linked.digest == load(case, tmp_path).digest


class TestDataSets:
    @pytest.fixture
    def stored(self, tmp_path):
        def write_and_load(data_sets, text=SUB):
            onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
            for number, files in data_sets.items():
                folder = tmp_path / f"test_data_set_{number}"
                folder.mkdir()
                for stem, message in files.items():
                    content = message if isinstance(message, bytes) else message.SerializeToString()
                    (folder / f"{stem}.pb").write_bytes(content)
            return load(Case("case", tmp_path), tmp_path).stored

        return write_and_load

    def test_names_win_over_positions_and_sets_run_in_numeric_order(self, stored):
        tensor = numpy_helper.from_array
        named = {"input_0": tensor(ONES, "b"), "input_1": tensor(2 * ONES, "a")}
        named |= {"input_2": tensor(ONES[0], "w"), "output_0": tensor(ONES, "z")}
        unnamed = {"input_0": tensor(5 * ONES[:1]), "input_1": tensor(ONES[:1])}
        first, second = stored({10: unnamed, 2: named})
        assert [first.feeds[name].max() for name in "abw"] == [2, 1, 1]
        assert (first.dims, list(first.expected)) == ({"N": 3}, ["z"])
        assert (second.feeds["a"].max(), second.dims, second.expected) == (5, {"N": 1}, None)

    def test_sequences_optionals_and_strings(self, stored):
        text = "g (seq(float[3,2]) s, optional(float[2]) o, string[1] t) => (seq(float[3,2]) y)"
        files = {
            "input_0": numpy_helper.from_array(np.array(["é"], object), "t"),
            "input_1": numpy_helper.from_optional(None, "o", onnx.OptionalProto.TENSOR),
            "input_2": numpy_helper.from_list([ONES, ONES], "s"),
            "output_0": numpy_helper.from_list([ONES]),
        }
        (step,) = stored({0: files}, HEADER + text + "{ y = Identity(s) }")
        assert (len(step.feeds["s"]), step.feeds["o"], len(step.expected["y"])) == (2, None, 1)
        assert (step.feeds["t"].dtype, step.feeds["t"].tolist()) == (object, ["é"])

    @pytest.mark.parametrize(
        ("second", "cause"),
        [
            (None, "no input_.*holds the model's input 'b'"),
            (numpy_helper.from_array(ONES, "a"), "input_1.pb: .*already holds input 'a'"),
            (numpy_helper.from_array(ONES.T, "b"), r"input_1.pb: has shape \[2, 3\].*\[N, 2\]"),
            (numpy_helper.from_array(np.ones((3, 2))), "input_1.pb: holds double.*float"),
            (numpy_helper.from_array(ONES).SerializeToString()[:-3], "input_1.pb: .*truncated"),
            (TensorProto(name="b", data_type=1, dims=[3, 2]), "input_1.pb: not a readable"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_data_that_does_not_fit(self, stored, second, cause):
        files = {"input_0": numpy_helper.from_array(ONES, "a")}
        with pytest.raises(InputError, match=cause):
            stored({0: files if second is None else files | {"input_1": second}})
