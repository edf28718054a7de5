// Tensors, and arithmetic on their shapes.
#pragma once
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

using Shape = std::vector<int64_t>;

// The element types that the provider knows, by ONNX's numbers.
enum class Type { other = 0, float32 = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7 };

inline void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

inline size_t size_of(Type type) {
  if (type == Type::uint8 || type == Type::int8) return 1;
  return type == Type::int64 ? 8 : 4;
}

// Multiplies the dimensions from `first` up to, but not including, `last`.
inline size_t product(const Shape& shape, size_t first = 0, size_t last = SIZE_MAX) {
  size_t count = 1;
  for (size_t axis = first; axis < last && axis < shape.size(); axis++) count *= shape[axis];
  return count;
}

// Turns an axis that may count from the back into one that counts from the front.
inline size_t axis_of(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "an axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

// A dense tensor in row-major order. Copies share the elements.
struct Tensor {
  Type type = Type::other;
  Shape shape;
  void* data = nullptr;
  std::shared_ptr<char[]> buffer;  // It is null where ONNX Runtime owns the elements.

  size_t rank() const { return shape.size(); }
  size_t count() const { return product(shape); }
  size_t bytes() const { return count() * size_of(type); }
  float* floats() const { return static_cast<float*>(data); }

  // Reads an element of any integer type.
  int64_t integer(size_t index) const {
    if (type == Type::uint8) return static_cast<uint8_t*>(data)[index];
    if (type == Type::int8) return static_cast<int8_t*>(data)[index];
    if (type == Type::int32) return static_cast<int32_t*>(data)[index];
    return static_cast<int64_t*>(data)[index];
  }
};

inline Tensor allocate(Type type, const Shape& shape) {
  Tensor tensor{type, shape};
  tensor.buffer.reset(new char[tensor.bytes()]);
  tensor.data = tensor.buffer.get();
  return tensor;
}
