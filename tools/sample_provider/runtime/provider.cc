// The provider of one session: it claims partitions, and compiles or loads them.
#include "runtime.h"

namespace {

std::string session_entry(const OrtSessionOptions* options, const char* key) {
  int present = 0;
  check(api->HasSessionConfigEntry(options, key, &present));
  if (!present) return "";
  size_t size = 0;
  check(api->GetSessionConfigEntry(options, key, nullptr, &size));
  std::string value(size, '\0');
  check(api->GetSessionConfigEntry(options, key, value.data(), &size));
  return value.c_str();
}

// Maps each of a program's names to an index among the fused node's operands. `in_graph` has what
// the graph calls them, which an optimizer may have changed since the program was saved.
std::map<std::string, size_t> indices_of(const Names& in_program, const Names& in_graph,
                                         const Names& fused) {
  require(in_program.size() == in_graph.size(), "the compiled partition doesn't fit its node");
  std::map<std::string, size_t> indices;
  for (size_t i = 0; i < in_program.size(); i++)
    for (size_t index = 0; index < fused.size(); index++)
      if (fused[index] == in_graph[i]) indices[in_program[i]] = index;
  return indices;
}

// What ONNX Runtime calls to run one fused node.
struct FusedKernel : OrtNodeComputeInfo {
  Partition partition;

  FusedKernel(const Program& program, const Node& in_graph, const Node& fused)
      : OrtNodeComputeInfo{api_version} {
    partition = {program,
                 indices_of(program.inputs, names_of(in_graph.inputs), names_of(fused.inputs)),
                 indices_of(program.outputs, names_of(in_graph.outputs), names_of(fused.outputs))};
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return guarded([&] { execute(static_cast<FusedKernel*>(self)->partition, context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }
};

// The provider, with what it keeps of its session.
struct Provider : OrtEp {
  const OrtLogger* logger;
  ContextOptions contexts;
};

void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  for (const OrtNodes& nodes : find_partitions(graph)) {
    // A program has its own copy of its constants, but a saved one reads all of its node's inputs.
    OrtNodeFusionOptions options{api_version};
    options.drop_constant_initializers = !is_own_context(read_node(nodes[0]));
    check(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(),
                                                             &options));
  }
}

FusedKernel* kernel_for(const Provider& provider, const OrtGraph* graph, const OrtNode* fused_node,
                        bool is_first, OrtNode** context_node) {
  Node fused = read_node(fused_node), first = read_node(nodes_of(graph).at(0));
  std::string name = get(api->Node_GetName, fused_node);
  std::string model_path = get(api->Graph_GetModelPath, graph);
  if (is_own_context(first))
    return new FusedKernel(load_context(first, provider.contexts, model_path), first, fused);

  Program program = compile(graph, fused);
  std::string line = "sample provider compiled " + name;
  check(api->Logger_LogMessage(provider.logger, ORT_LOGGING_LEVEL_INFO, line.c_str(), "provider.cc",
                               __LINE__, __func__));
  if (provider.contexts.enabled)
    *context_node = save_context(program, name, is_first, provider.contexts, model_path);
  return new FusedKernel(program, fused, fused);
}

}  // namespace

OrtEp* create_provider(const OrtSessionOptions* options, const OrtLogger* logger) {
  ContextOptions contexts = {session_entry(options, "ep.context_enable") == "1",
                             session_entry(options, "ep.context_embed_mode") == "1",
                             session_entry(options, "ep.context_file_path")};
  Provider* provider = new Provider{{api_version}, logger, contexts};
  provider->GetName = [](const OrtEp*) noexcept { return provider_name; };
  provider->GetCapability = [](OrtEp*, const OrtGraph* graph,
                               OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { claim(graph, support); });
  };
  provider->Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes,
                         size_t count, OrtNodeComputeInfo** kernels,
                         OrtNode** context_nodes) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; i++)
        kernels[i] = kernel_for(*static_cast<Provider*>(self), graphs[i], fused_nodes[i], i == 0,
                                context_nodes + i);
    });
  };
  provider->ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels,
                                         size_t count) noexcept {
    if (bug("only_first_partition_freed")) count = std::min<size_t>(count, 1);
    for (size_t i = 0; i < count; i++) delete static_cast<FusedKernel*>(kernels[i]);
  };
  return provider;
}

void release_provider(OrtEp* provider) { delete static_cast<Provider*>(provider); }
