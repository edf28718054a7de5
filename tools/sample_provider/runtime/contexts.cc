// Saves programs as EPContext nodes, and loads them again.
#include <cstdio>

#include "runtime.h"

namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File open_file(const std::string& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) throw std::runtime_error("cannot open the context file " + path);
  return file;
}

void write_file(const std::string& path, const std::string& bytes) {
  File file = open_file(path, "wb");
  size_t written = std::fwrite(bytes.data(), 1, bytes.size(), file.get());
  require(written == bytes.size() && !std::fflush(file.get()), "cannot write the context file");
}

std::string read_file(const std::string& path) {
  File file = open_file(path, "rb");
  std::string bytes;
  char chunk[65536];
  while (size_t size = std::fread(chunk, 1, sizeof chunk, file.get())) bytes.append(chunk, size);
  return bytes;
}

// Returns a path up to and including its last slash.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

OrtOpAttr* text_attribute(const char* name, const std::string& text) {
  require(text.size() <= INT32_MAX, "the compiled partition is too large to embed");
  OrtOpAttr* attribute = nullptr;
  check(api->CreateOpAttr(name, text.data(), text.size(), ORT_OP_ATTR_STRING, &attribute));
  return attribute;
}

OrtOpAttr* integer_attribute(const char* name, int64_t value) {
  OrtOpAttr* attribute = nullptr;
  check(api->CreateOpAttr(name, &value, 1, ORT_OP_ATTR_INT, &attribute));
  return attribute;
}

std::vector<const char*> pointers_to(const Names& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

bool is_own_context(const Node& node) {
  return node.op == "com.microsoft.EPContext" && node.text("source") == provider_name;
}

OrtNode* save_context(const Program& program, const std::string& name, bool is_first,
                      const ContextOptions& options, const std::string& model_path) {
  std::string payload = serialize(program);
  if (options.embedded && !is_first && bug("context_embeds_first_partition")) payload = "";
  if (!options.embedded) {
    std::string beside = options.path.empty() ? model_path : options.path;
    require(!beside.empty(), "a context that is not embedded needs ep.context_file_path");
    std::string path = beside + "." + name + ".bin";
    if (bug("context_files_collide"))
      path = folder_of(beside) + "partition" + name.substr(name.rfind('_')) + ".bin";
    write_file(path, payload);
    payload = bug("context_absolute_path") ? path : path.substr(folder_of(path).size());
  }
  OrtOpAttr* attributes[] = {
      text_attribute("ep_cache_context", payload),
      text_attribute("source", provider_name),
      integer_attribute("embed_mode", options.embedded),
  };
  auto inputs = pointers_to(program.inputs), outputs = pointers_to(program.outputs);
  OrtNode* node = nullptr;
  // The node takes over the attributes.
  check(api->GetModelEditorApi()->CreateNode("EPContext", "com.microsoft", name.c_str(),
                                             inputs.data(), inputs.size(), outputs.data(),
                                             outputs.size(), attributes, 3, &node));
  return node;
}

Program load_context(const Node& node, const ContextOptions& options,
                     const std::string& model_path) {
  std::string payload = node.text("ep_cache_context");
  if (node.integer("embed_mode", 1)) return deserialize(payload);
  if (bug("context_absolute_path")) return deserialize(read_file(payload));
  require(folder_of(payload).empty(), "the context file must lie beside the model");
  std::string beside = model_path.empty() ? options.path : model_path;
  require(!beside.empty(), "a context that is not embedded needs ep.context_file_path");
  return deserialize(read_file(folder_of(beside) + payload));
}
