// Runs a partition, and reuses the buffers of intermediate values that nothing reads any more.
#include <mutex>

#include "runtime.h"

namespace {

// The values of one run. Runs share nothing that changes, so several may go on at once.
struct Run {
  const Partition& partition;
  OrtKernelContext* context;
  Tensors values;
  std::vector<Tensor> spare;

  Tensor intermediate(Type type, const Shape& shape) {
    Tensor tensor{type, shape};
    for (size_t i = 0; i < spare.size(); i++) {
      if (spare[i].bytes() != tensor.bytes()) continue;
      tensor.buffer = spare[i].buffer;
      tensor.data = spare[i].data;
      spare.erase(spare.begin() + i);
      return tensor;
    }
    return allocate(type, shape);
  }

  Tensor output(size_t index, const Shape& shape) {
    OrtValue* value = nullptr;
    check(api->KernelContext_GetOutput(context, index, shape.data(), shape.size(), &value));
    return view_of(value);
  }
};

// Returns the buffer that a node keeps for one of its outputs, for as long as the shape stays.
Tensor planned_buffer(const Node& node, size_t index, Type type, const Shape& shape) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  node.kept.resize(node.outputs.size());
  Tensor& kept = node.kept[index];
  if (!kept.data || kept.shape != shape) kept = allocate(type, shape);
  return kept;
}

// Gives a kernel its operands from a run.
struct RunCall : Call {
  Run& run;
  RunCall(const Node& node, Run& run) : Call(node), run(run) {}

  const Tensor& input(size_t index) override {
    const std::string& name = node.inputs.at(index).name;
    return run.values.count(name) ? run.values.at(name) : run.partition.program.constants.at(name);
  }

  const Tensor& output(size_t index, const Shape& shape) override {
    const Operand& operand = node.outputs.at(index);
    const auto& indices = run.partition.output_indices;
    if (indices.count(operand.name))
      return run.values[operand.name] = run.output(indices.at(operand.name), shape);
    if (bug("runs_share_intermediates"))
      return run.values[operand.name] = planned_buffer(node, index, operand.type, shape);
    return run.values[operand.name] = run.intermediate(operand.type, shape);
  }
};

// Returns, for each value, the index of the node after which its buffer may be reused.
std::map<std::string, size_t> last_readers(const Program& program) {
  std::map<std::string, size_t> readers;
  for (size_t index = 0; index < program.nodes.size(); index++) {
    for (const Operand& input : program.nodes[index].inputs) {
      if (bug("buffer_reused_early") && readers.count(input.name)) continue;
      readers[input.name] = index;
    }
  }
  return readers;
}

}  // namespace

void execute(const Partition& partition, OrtKernelContext* context) {
  const Program& program = partition.program;
  Run run{partition, context};
  for (const auto& [name, index] : partition.input_indices) {
    if (bug("default_input_baked_in") && program.constants.count(name)) continue;
    const OrtValue* value = nullptr;
    check(api->KernelContext_GetInput(context, index, &value));
    run.values[name] = view_of(value);
  }
  std::map<std::string, size_t> readers = last_readers(program);
  for (size_t index = 0; index < program.nodes.size(); index++) {
    RunCall call(program.nodes[index], run);
    run_node(call);
    for (const Operand& input : call.node.inputs) {
      if (readers[input.name] != index || !run.values.count(input.name)) continue;
      if (run.values[input.name].buffer) run.spare.push_back(run.values[input.name]);
      readers[input.name] = SIZE_MAX;  // The node may read the same value twice.
    }
  }
}
