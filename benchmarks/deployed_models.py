"""Builds the deployed models from the model hub with the standard tools, a folder for each.

A model whose folder exists is skipped. Each builder imports its own tools, because optimum and the
onnxruntime-genai builder need different releases of transformers, and so run in two environments.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

MODEL = "model.onnx"


def smollm2_int4(folder: Path, scratch: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    options = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", "int4", "-e", "cpu"]
    places = ["-o", str(folder), "-c", str(scratch / "cache")]
    subprocess.run([*builder, *options, *places, "--extra_options", "hf_token=false"], check=True)


def _download_minilm() -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _optimize_minilm() -> Any:
    from onnxruntime.transformers.optimizer import optimize_model

    return optimize_model(_download_minilm(), "bert", num_heads=12, hidden_size=384)


def minilm_float32(folder: Path, scratch: Path) -> None:
    shutil.copyfile(_download_minilm(), folder / MODEL)


def minilm_optimized(folder: Path, scratch: Path) -> None:
    _optimize_minilm().save_model_to_file(str(folder / MODEL))


def minilm_float16(folder: Path, scratch: Path) -> None:
    model = _optimize_minilm()
    model.convert_float_to_float16()
    model.save_model_to_file(str(folder / MODEL))


def minilm_int8(folder: Path, scratch: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(_download_minilm()), folder / MODEL, reduce_range=True)


def minilm_4bit(folder: Path, scratch: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(_download_minilm()))
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / MODEL))


def resnet18_float32(folder: Path, scratch: Path) -> None:
    import torch
    from transformers import ResNetForImageClassification

    torch.onnx.export(
        ResNetForImageClassification.from_pretrained("microsoft/resnet-18").eval(),
        (torch.zeros(1, 3, 224, 224),),
        str(folder / MODEL),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch_size"}, "logits": {0: "batch_size"}},
        opset_version=17,
        dynamo=False,
    )


class SeededImages:
    """A calibration data reader that gives eight images of seeded noise."""

    def __init__(self) -> None:
        self._images = iter(np.random.default_rng(0).standard_normal((8, 1, 3, 224, 224), "f"))

    def get_next(self) -> dict[str, Any] | None:
        image = next(self._images, None)
        return None if image is None else {"pixel_values": image}


def resnet18_qdq(folder: Path, scratch: Path) -> None:
    from onnxruntime.quantization import quant_pre_process, quantize_static

    resnet18_float32(scratch, scratch)
    quant_pre_process(scratch / MODEL, scratch / "prepared.onnx")
    quantize_static(scratch / "prepared.onnx", folder / MODEL, SeededImages(), reduce_range=True)


def _export_whisper(part: str, folder: Path, scratch: Path) -> None:
    from optimum.exporters.onnx import main_export

    exported = scratch.parent / "whisper"  # one export writes both parts
    if not exported.exists():
        task = "automatic-speech-recognition-with-past"
        main_export(
            "openai/whisper-tiny", exported, task, no_post_process=True, do_validation=False
        )
    shutil.copyfile(exported / part, folder / MODEL)


def whisper_encoder(folder: Path, scratch: Path) -> None:
    _export_whisper("encoder_model.onnx", folder, scratch)


def whisper_decoder(folder: Path, scratch: Path) -> None:
    _export_whisper("decoder_with_past_model.onnx", folder, scratch)


def forest(folder: Path, scratch: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    features, labels = make_classification(1000, n_informative=8, n_classes=3, random_state=0)
    classifier = RandomForestClassifier(random_state=0).fit(features, labels)
    onnx.save(to_onnx(classifier, features[:1].astype(np.float32)), folder / MODEL)


BUILDERS: dict[str, Callable[[Path, Path], None]] = {
    "smollm2-int4": smollm2_int4,
    "minilm-float32": minilm_float32,
    "minilm-optimized": minilm_optimized,
    "minilm-float16": minilm_float16,
    "minilm-int8": minilm_int8,
    "minilm-4bit": minilm_4bit,
    "resnet18-float32": resnet18_float32,
    "resnet18-qdq": resnet18_qdq,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
    "forest": forest,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", help=f"names or their starts: {', '.join(BUILDERS)}")
    arguments = parser.parse_args()
    for start in arguments.models:
        if not any(name.startswith(start) for name in BUILDERS):
            parser.error(f"no model's name starts with {start}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        for name, build in BUILDERS.items():
            if not name.startswith(tuple(arguments.models)) or (arguments.folder / name).exists():
                continue
            scratch = Path(temporary) / name
            built = scratch / "built"
            built.mkdir(parents=True)
            build(built, scratch)
            shutil.move(built, arguments.folder / name)  # so a failed build leaves no folder
            print(f"built {name}", flush=True)


if __name__ == "__main__":
    main()
