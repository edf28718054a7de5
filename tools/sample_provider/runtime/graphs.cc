// Reads ONNX Runtime's graphs into the provider's own nodes and programs.
#include <mutex>

#include "runtime.h"

namespace {

Operand read_operand(const OrtValueInfo* value) {
  if (!value) return {};
  Operand operand{get(api->GetValueInfoName, value)};
  const OrtTypeInfo* type = nullptr;
  // A value whose type ONNX Runtime couldn't infer gives an error here.
  api->ReleaseStatus(api->GetValueInfoTypeInfo(value, &type));
  if (!type || get(api->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return operand;
  const OrtTensorTypeAndShapeInfo* tensor = get(api->CastTypeInfoToTensorInfo, type);
  operand.type = Type(get(api->GetTensorElementType, tensor));
  operand.rank = get(api->GetDimensionsCount, tensor);
  return operand;
}

Attribute read_attribute(const OrtOpAttr* source) {
  Attribute attribute;
  OrtOpAttrType type = get(api->OpAttr_GetType, source);
  size_t size = 0;
  if (type == ORT_OP_ATTR_FLOAT) {
    check(api->ReadOpAttr(source, type, &attribute.real, sizeof(float), &size));
  } else if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
    // Asking for the size gives an error too.
    api->ReleaseStatus(api->ReadOpAttr(source, type, nullptr, 0, &size));
    attribute.integers.resize(size / sizeof(int64_t));
    if (size) check(api->ReadOpAttr(source, type, attribute.integers.data(), size, &size));
  } else if (type == ORT_OP_ATTR_STRING) {
    api->ReleaseStatus(api->ReadOpAttr(source, type, nullptr, 0, &size));
    attribute.text.resize(size);
    if (size) check(api->ReadOpAttr(source, type, attribute.text.data(), size, &size));
  }
  return attribute;
}

// Gives the tensor the elements of a living session's weights of the same name and shape.
void share_by_name(const std::string& name, Tensor& tensor) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<char[]>> buffers;
  std::string key = name + " " + std::to_string(size_of(tensor.type));
  for (int64_t length : tensor.shape) key += " " + std::to_string(length);
  std::lock_guard lock(mutex);
  if (auto shared = buffers[key].lock()) tensor.buffer = shared;
  buffers[key] = tensor.buffer;
  tensor.data = tensor.buffer.get();
}

Tensors read_constants(const OrtGraph* graph) {
  Tensors constants;
  for (auto* value : get_list(api->Graph_GetNumInitializers, api->Graph_GetInitializers, graph)) {
    bool is_constant = get(api->ValueInfo_IsConstantInitializer, value);
    if (!is_constant && !bug("default_input_baked_in")) continue;
    std::string name = get(api->GetValueInfoName, value);
    Tensor view = view_of(get(api->ValueInfo_GetInitializerValue, value));
    Tensor& copy = constants[name] = allocate(view.type, view.shape);
    std::copy_n(static_cast<char*>(view.data), view.bytes(), copy.buffer.get());
    if (bug("weights_shared_by_name")) share_by_name(name, copy);
  }
  return constants;
}

void drop_unread_constants(Program& program) {
  Tensors read;
  for (const Node& node : program.nodes)
    for (const Operand& input : node.inputs)
      if (program.constants.count(input.name)) read[input.name] = program.constants[input.name];
  program.constants = read;
}

}  // namespace

OrtNodes nodes_of(const OrtGraph* graph) {
  return get_list(api->Graph_GetNumNodes, api->Graph_GetNodes, graph);
}

Node read_node(const OrtNode* source) {
  Node node;
  std::string domain = get(api->Node_GetDomain, source);
  node.op = (domain.empty() ? "" : domain + ".") + get(api->Node_GetOperatorType, source);
  node.version = get(api->Node_GetSinceVersion, source);
  for (auto* value : get_list(api->Node_GetNumInputs, api->Node_GetInputs, source))
    node.inputs.push_back(read_operand(value));
  for (auto* value : get_list(api->Node_GetNumOutputs, api->Node_GetOutputs, source))
    node.outputs.push_back(read_operand(value));
  for (auto* attribute : get_list(api->Node_GetNumAttributes, api->Node_GetAttributes, source))
    node.attributes[get(api->OpAttr_GetName, attribute)] = read_attribute(attribute);
  return node;
}

Names names_of(const std::vector<Operand>& operands) {
  Names names;
  for (const Operand& operand : operands) names.push_back(operand.name);
  return names;
}

Tensor view_of(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = get(api->GetTensorTypeAndShape, value);
  Tensor tensor;
  tensor.type = Type(get<OrtTensorTypeAndShapeInfo>(api->GetTensorElementType, info));
  tensor.shape =
      get_list<OrtTensorTypeAndShapeInfo>(api->GetDimensionsCount, api->GetDimensions, info);
  api->ReleaseTensorTypeAndShapeInfo(info);
  tensor.data = const_cast<void*>(get(api->GetTensorData, value));
  return tensor;
}

Program compile(const OrtGraph* graph, const Node& fused) {
  Program program{names_of(fused.inputs), names_of(fused.outputs), read_constants(graph)};
  for (const OrtNode* node : nodes_of(graph)) program.nodes.push_back(read_node(node));
  fuse_nodes(program);
  pack_weights(program);
  drop_unread_constants(program);
  return program;
}
