// The operators, and which of their nodes the provider takes.
#include "operators.h"

namespace {

bool is_byte(Type type) { return type == Type::uint8 || type == Type::int8; }

bool all_float(const Node& node) {
  for (const Operand& input : node.inputs)
    if (!input.name.empty() && input.type != Type::float32) return false;
  return true;
}

bool first_float(const Node& node) { return node.inputs[0].type == Type::float32; }

bool takes_window(const Node& node) {
  bool rounds_twice = node.integer("ceil_mode") && node.text("auto_pad", "NOTSET") != "NOTSET";
  return all_float(node) && node.inputs[0].rank == 4 && !node.has_output(1) && !rounds_twice;
}

bool takes_layer_norm(const Node& node) {
  return all_float(node) && node.integer("stash_type", 1) == 1;
}

bool takes_skip_layer_norm(const Node& node) {
  return all_float(node) && !node.has_output(1) && !node.has_output(2);
}

bool takes_rotary(const Node& node) {
  return first_float(node) && node.real("scale", 1) == 1 && !node.integer("is_packed_batching");
}

bool takes_quantize(const Node& node) {
  return first_float(node) && node.inputs[1].type == Type::float32 &&
         is_byte(node.outputs[0].type) && !node.integer("block_size") &&
         node.integer("precision") <= 1;
}

bool takes_dequantize(const Node& node) {
  return is_byte(node.inputs[0].type) && node.inputs[1].type == Type::float32 &&
         node.outputs[0].type == Type::float32 && !node.integer("block_size");
}

bool takes_nbits(const Node& node) {
  return first_float(node) && node.integer("bits", 4) == 4 && !node.has_input(4) &&
         !node.integer("weight_prepacked");
}

// An operator's kernel, and the nodes that it can run.
struct Operator {
  const char* name;
  int first_version;
  bool (*takes)(const Node&);
  void (*run)(Call&);
};

// A later version of an operator may mean something else.
constexpr int last_version = 25;

const Operator operators[] = {
    {"Add", 7, all_float, add},
    {"Mul", 7, all_float, mul},
    {"Relu", 6, all_float, relu},
    {"Sigmoid", 6, all_float, sigmoid},
    {"Softmax", 13, all_float, softmax},
    {"ReduceSum", 1, first_float, reduce_sum},
    {"LayerNormalization", 17, takes_layer_norm, layer_norm},
    {"MatMul", 1, all_float, matmul},
    {"Gemm", 7, all_float, gemm},
    {"Conv", 1, takes_window, conv},
    {"MaxPool", 1, takes_window, max_pool},
    {"Transpose", 1, all_float, transpose},
    {"Gather", 1, first_float, gather},
    {"QuantizeLinear", 10, takes_quantize, quantize},
    {"DequantizeLinear", 10, takes_dequantize, dequantize},
    {"com.microsoft.Gelu", 1, all_float, gelu},
    {"com.microsoft.FastGelu", 1, all_float, fast_gelu},
    {"com.microsoft.SkipLayerNormalization", 1, takes_skip_layer_norm, skip_layer_norm},
    {"com.microsoft.RotaryEmbedding", 1, takes_rotary, rotary_embedding},
    {"com.microsoft.MatMulNBits", 1, takes_nbits, matmul_nbits},
};

const Operator* operator_of(const Node& node) {
  for (const Operator& candidate : operators)
    if (node.op == candidate.name) return &candidate;
  return nullptr;
}

}  // namespace

bool is_supported(const Node& node) {
  const Operator* op = operator_of(node);
  return op && op->first_version <= node.version && node.version <= last_version && op->takes(node);
}

void run_node(Call& call) {
  const Operator* op = operator_of(call.node);
  require(op, "the compiled partition has an unknown operator");
  op->run(call);
}
