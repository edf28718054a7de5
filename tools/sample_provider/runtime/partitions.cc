// Groups the nodes that the provider takes into partitions.
//
// A node's stage is the largest number of other nodes on a path that leads to it. Neighbours of one
// stage are fused. No path can leave such a group and come back, so fusing makes no cycle.
#include "runtime.h"

namespace {

bool is_used(const OrtNode* node) {
  for (auto* value : get_list(api->Node_GetNumOutputs, api->Node_GetOutputs, node)) {
    if (!value) continue;
    if (get(api->ValueInfo_IsGraphOutput, value)) return true;
    if (get(api->ValueInfo_GetValueNumConsumers, value)) return true;
  }
  return false;
}

// Returns the names that a node reads, with those that its subgraphs read.
Names names_read(const OrtNode* source, const Node& node) {
  Names names = names_of(node.inputs);
  for (auto* value : get_list(api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs, source))
    names.push_back(get(api->GetValueInfoName, value));
  return names;
}

// Where a node lies among the partitions. Following `leader` ends at one node for each partition.
struct Place {
  bool fused;
  size_t stage, leader;
};

size_t leader_of(const std::vector<Place>& places, size_t index) {
  while (places[index].leader != index) index = places[index].leader;
  return index;
}

}  // namespace

std::vector<OrtNodes> find_partitions(const OrtGraph* graph) {
  // ONNX Runtime saves no EPContext node inside a subgraph, so the provider leaves those alone.
  if (get(api->Graph_GetParentNode, graph)) return {};
  OrtNodes nodes = nodes_of(graph);
  std::vector<OrtNodes> partitions;
  std::vector<Place> places;
  std::map<std::string, size_t> producers;
  for (size_t index = 0; index < nodes.size(); index++) {
    Node node = read_node(nodes[index]);
    const char* owner = get(api->Node_GetEpName, nodes[index]);
    bool is_free = !owner || !*owner;
    if (is_free && is_own_context(node)) partitions.push_back({nodes[index]});
    places.push_back({is_free && is_supported(node) && is_used(nodes[index]), 0, index});

    Place& place = places.back();
    std::vector<size_t> sources;
    for (const std::string& name : names_read(nodes[index], node))
      if (producers.count(name)) sources.push_back(producers[name]);
    for (size_t source : sources)
      place.stage = std::max(place.stage, places[source].stage + !places[source].fused);
    for (size_t source : sources)
      if (place.fused && places[source].fused && places[source].stage == place.stage)
        places[leader_of(places, source)].leader = index;
    for (const Operand& output : node.outputs)
      if (!output.name.empty()) producers[output.name] = index;
  }

  std::vector<OrtNodes> by_leader(nodes.size());
  for (size_t index = 0; index < nodes.size(); index++)
    if (places[index].fused) by_leader[leader_of(places, index)].push_back(nodes[index]);
  for (const OrtNodes& group : by_leader)
    if (!group.empty()) partitions.push_back(group);
  return partitions;
}
