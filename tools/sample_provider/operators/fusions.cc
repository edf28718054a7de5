// Rewrites of neighbouring nodes. Each is a planted bug: the healthy provider rewrites nothing.
#include <numeric>

#include "operators.h"

namespace {

// Returns the node that makes a value, if only one node of the program reads that value.
Node* sole_source(Program& program, const std::string& name) {
  Node* source = nullptr;
  size_t readers = 0;
  for (Node& node : program.nodes) {
    if (node.outputs[0].name == name) source = &node;
    for (const Operand& input : node.inputs) readers += input.name == name;
  }
  return readers == 1 ? source : nullptr;
}

void skip_relu_before_quantize(Program& program) {
  for (Node& node : program.nodes) {
    if (node.op != "QuantizeLinear") continue;
    const Node* source = sole_source(program, node.inputs[0].name);
    if (source && source->op == "Relu") node.inputs[0] = source->inputs[0];
  }
}

// Makes a product's result the activated one, as a kernel with a built-in Relu would.
void fuse_relu_into_products(Program& program) {
  for (size_t index = 0; index < program.nodes.size(); index++) {
    if (program.nodes[index].op != "Relu") continue;
    Node activation = program.nodes[index];
    Node* source = sole_source(program, activation.inputs[0].name);
    if (!source || (source->op != "Conv" && source->op != "Gemm" && source->op != "MatMul"))
      continue;
    activation.outputs = source->outputs;
    activation.inputs[0].name = source->outputs[0].name += " (not activated)";
    program.nodes.insert(program.nodes.begin() + index++, activation);
  }
}

// Leaves of a Transpose only what a MatMul's flag for a transposed operand can do.
void fold_transposes_into_matmul(Program& program) {
  for (const Node& node : program.nodes) {
    if (node.op != "MatMul") continue;
    for (const Operand& input : node.inputs) {
      Node* source = sole_source(program, input.name);
      if (!source || source->op != "Transpose") continue;
      Shape order = source->integers("perm");
      int64_t rank = order.size();
      if (rank < 2 || order[rank - 2] != rank - 1) continue;
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[rank - 2], order[rank - 1]);
      source->attributes["perm"].integers = order;
    }
  }
}

}  // namespace

void fuse_nodes(Program& program) {
  if (bug("relu_dropped_before_quantize")) skip_relu_before_quantize(program);
  if (bug("fused_relu_changes_output")) fuse_relu_into_products(program);
  if (bug("folded_transpose_loses_axes")) fold_transposes_into_matmul(program);
}
