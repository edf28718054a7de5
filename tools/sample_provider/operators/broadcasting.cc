// Broadcasting, by NumPy's rules.
#include "operators.h"

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); axis++) {
    int64_t& length = shape[a.size() - b.size() + axis];
    require(length == b[axis] || length == 1 || b[axis] == 1, "the shapes don't broadcast");
    if (length == 1) length = b[axis];
  }
  return shape;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  require(broadcast(from, to) == to, "the shapes don't broadcast");
  Shape strides(to.size(), 0);
  for (size_t axis = 0; axis < from.size(); axis++)
    if (from[axis] != 1) strides[to.size() - from.size() + axis] = product(from, axis + 1);
  return strides;
}

size_t offset_of(size_t index, const Shape& shape, const Shape& strides) {
  size_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return tensor;
  Shape strides = broadcast_strides(tensor.shape, shape);
  Tensor result = allocate(Type::float32, shape);
  size_t count = result.count(), width = shape.back(), step = strides.back();
  for (size_t row = 0; row < count; row += width) {
    const float* source = tensor.floats() + offset_of(row, shape, strides);
    for (size_t i = 0; i < width; i++) result.floats()[row + i] = source[i * step];
  }
  return result;
}
