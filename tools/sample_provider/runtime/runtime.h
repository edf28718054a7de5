// The parts of the provider that talk to ONNX Runtime.
#pragma once
#include <onnxruntime_c_api.h>

#include "../operators/operators.h"

constexpr uint32_t api_version = 23;
constexpr const char* provider_name = "SampleExecutionProvider";
inline const OrtApi* api = nullptr;

// Turns a status from ONNX Runtime into an exception.
inline void check(OrtStatus* status) {
  if (!status) return;
  std::runtime_error error(api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  throw error;
}

// Runs a function, and turns its exception into a status for ONNX Runtime.
template <class Function>
OrtStatus* guarded(Function function) noexcept {
  try {
    function();
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_EP_FAIL, error.what());
  }
}

// Returns what a getter of ONNX Runtime writes to its last argument.
template <class Owner, class Result>
Result get(OrtStatus* (*getter)(const Owner*, Result*), const Owner* owner) {
  Result result{};
  check(getter(owner, &result));
  return result;
}

// Returns a list for which ONNX Runtime has one function to count it and one to fill it.
template <class Owner, class Item>
std::vector<Item> get_list(OrtStatus* (*count)(const Owner*, size_t*),
                           OrtStatus* (*fill)(const Owner*, Item*, size_t), const Owner* owner) {
  std::vector<Item> items(get(count, owner));
  if (!items.empty()) check(fill(owner, items.data(), items.size()));
  return items;
}

// graphs.cc
using OrtNodes = std::vector<const OrtNode*>;
OrtNodes nodes_of(const OrtGraph* graph);
Node read_node(const OrtNode* node);
Names names_of(const std::vector<Operand>& operands);
// Returns a tensor that points to the value's own elements.
Tensor view_of(const OrtValue* value);
Program compile(const OrtGraph* graph, const Node& fused);

// partitions.cc
std::vector<OrtNodes> find_partitions(const OrtGraph* graph);

// A program, with the index among its fused node's operands of each of its inputs and outputs.
struct Partition {
  Program program;
  std::map<std::string, size_t> input_indices, output_indices;
};

// execution.cc
void execute(const Partition& partition, OrtKernelContext* context);

// serialization.cc
std::string serialize(Program program);
Program deserialize(const std::string& bytes);

// What the session's options say about EPContext models.
struct ContextOptions {
  bool enabled, embedded;
  std::string path;
};

// contexts.cc
bool is_own_context(const Node& node);
OrtNode* save_context(const Program& program, const std::string& name, bool is_first,
                      const ContextOptions& options, const std::string& model_path);
Program load_context(const Node& node, const ContextOptions& options,
                     const std::string& model_path);

// provider.cc
OrtEp* create_provider(const OrtSessionOptions* options, const OrtLogger* logger);
void release_provider(OrtEp* provider);
