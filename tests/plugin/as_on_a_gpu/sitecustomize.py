"""Puts the dry driver under a real TensorRT target, so that a run takes the steps of one on a GPU.

It is only for counting them. Each build and each load of TensorRT's builder adds a line to the
file that the variable `EVENTS` names.
"""

import os
from dataclasses import replace
from pathlib import Path

from epcheck.dry.tensorrt.builder import BuilderConfig, EngineBuilder
from epcheck.worker import prepare, sessions

prepare_built_in, add_providers = prepare._prepare_built_in, sessions.add_providers
build, builders = EngineBuilder.build_serialized_network, []


def record(event):
    with Path(os.environ["EVENTS"]).open("a") as file:
        print(event, file=file)


def without_cuda(stack, options):
    """Leaves to the CPU what TensorRT declines, since the dry CUDA kernels compute nothing."""
    behind = [entry for entry in stack[1:] if entry[0] != "CUDAExecutionProvider"]
    return add_providers((stack[0], *behind), options)


def create_builder(self, library):
    if not builders:
        record("load builder")
    builders.append(self)
    super(EngineBuilder, self).__init__(library)


def destroy_builder(self) -> None:
    builders.remove(self)
    super(EngineBuilder, self).destroy()


def recorded_build(self, network: int, config: int) -> int:
    cached = self.library.get(config, BuilderConfig).get_timing_cache()
    record("build with timing cache" if cached else "build from cold")
    return build(self, network, config)


recorded_build.slots = build.slots
EngineBuilder.build_serialized_network = recorded_build
EngineBuilder.__init__, EngineBuilder.destroy = create_builder, destroy_builder
sessions.add_providers = without_cuda
prepare._prepare_built_in = lambda setup: prepare_built_in(replace(setup, dry_family="tensorrt"))
