// A compiled partition, which holds nothing of ONNX Runtime's.
#pragma once
#include <map>
#include <string>

#include "tensor.h"

// An input or output of a node. An omitted one has no name.
struct Operand {
  std::string name;
  Type type = Type::other;
  int rank = 0;  // An unknown rank reads as 0 too.
};

// An attribute's value, in the member that fits its type. One integer is a list of one.
struct Attribute {
  Shape integers;
  float real = 0;
  std::string text;
};

// One node of the graph.
struct Node {
  std::string op;  // Another domain is a prefix, as in "com.microsoft.Gelu".
  int version = 0;
  std::vector<Operand> inputs, outputs;
  std::map<std::string, Attribute> attributes;
  bool packed = false;  // Whether its constant weights are already in the kernel's layout.
  mutable std::vector<Tensor> kept;  // What a planted bug keeps from one run to the next.

  bool has_input(size_t i) const { return i < inputs.size() && !inputs[i].name.empty(); }
  bool has_output(size_t i) const { return i < outputs.size() && !outputs[i].name.empty(); }

  Shape integers(const char* name, const Shape& fallback = {}) const {
    return attributes.count(name) ? attributes.at(name).integers : fallback;
  }
  int64_t integer(const char* name, int64_t fallback = 0) const {
    return integers(name, {fallback}).at(0);
  }
  float real(const char* name, float fallback) const {
    return attributes.count(name) ? attributes.at(name).real : fallback;
  }
  std::string text(const char* name, const char* fallback = "") const {
    return attributes.count(name) ? attributes.at(name).text : fallback;
  }
};

using Names = std::vector<std::string>;
using Tensors = std::map<std::string, Tensor>;

// The nodes of one partition in the order in which they run, with their weights.
struct Program {
  Names inputs, outputs;
  Tensors constants;
  std::vector<Node> nodes;
};
