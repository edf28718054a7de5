// Turns a program into bytes, and back. One `transfer` function for each type does both.
#include "runtime.h"

namespace {

// Bytes that are being written, or read.
struct Archive {
  bool reading;
  std::string bytes;
  size_t position = 0;

  void copy(void* data, size_t size) {
    if (!reading) {
      bytes.append(static_cast<char*>(data), size);
      return;
    }
    require(size <= bytes.size() - position, "the compiled partition is cut short");
    position += bytes.copy(static_cast<char*>(data), size, position);
  }

  // Writes a length, or reads one. Either way it returns the length.
  size_t length(size_t value) {
    copy(&value, sizeof value);
    require(!reading || value <= bytes.size(), "the compiled partition is damaged");
    return value;
  }
};

template <class Number>
void transfer(Archive& archive, Number& number) {
  static_assert(std::is_scalar_v<Number>);
  archive.copy(&number, sizeof number);
}

void transfer(Archive& archive, std::string& text) {
  text.resize(archive.length(text.size()));
  archive.copy(text.data(), text.size());
}

template <class Item>
void transfer(Archive& archive, std::vector<Item>& items) {
  items.resize(archive.length(items.size()));
  for (Item& item : items) transfer(archive, item);
}

template <class Item>
void transfer(Archive& archive, std::map<std::string, Item>& items) {
  Names names;
  for (const auto& entry : items) names.push_back(entry.first);
  transfer(archive, names);
  for (const std::string& name : names) transfer(archive, items[name]);
}

void transfer(Archive& archive, Tensor& tensor) {
  transfer(archive, tensor.type);
  if (bug("context_scalars_get_an_axis") && tensor.shape.empty()) tensor.shape = {1};
  transfer(archive, tensor.shape);
  if (archive.reading) tensor = allocate(tensor.type, tensor.shape);
  archive.copy(tensor.data, tensor.bytes());
}

void transfer(Archive& archive, Operand& operand) {
  transfer(archive, operand.name);
  transfer(archive, operand.type);
}

void transfer(Archive& archive, Attribute& attribute) {
  if (bug("context_rounds_attributes")) attribute.real = std::stof(std::to_string(attribute.real));
  transfer(archive, attribute.integers);
  transfer(archive, attribute.real);
  transfer(archive, attribute.text);
}

void transfer(Archive& archive, Node& node) {
  transfer(archive, node.op);
  transfer(archive, node.version);
  transfer(archive, node.inputs);
  transfer(archive, node.outputs);
  transfer(archive, node.attributes);
  if (!bug("context_forgets_packing")) transfer(archive, node.packed);
}

void transfer(Archive& archive, Program& program) {
  const std::string expected = "sample provider, format 1";
  std::string format = expected;
  transfer(archive, format);
  require(format == expected, "the compiled partition has another format");
  transfer(archive, program.inputs);
  transfer(archive, program.outputs);
  transfer(archive, program.constants);
  transfer(archive, program.nodes);
}

}  // namespace

std::string serialize(Program program) {
  Archive archive{false};
  transfer(archive, program);
  return std::move(archive.bytes);
}

Program deserialize(const std::string& bytes) {
  Archive archive{true, bytes};
  Program program;
  transfer(archive, program);
  return program;
}
