// Operators that move elements, or look them up by index.
#include <mutex>

#include "operators.h"

namespace {

// Returns the strides of the process's first Transpose between these two shapes.
Shape cached_strides(const Shape& from, const Shape& to, const Shape& strides) {
  static std::mutex mutex;
  static std::map<std::pair<Shape, Shape>, Shape> plans;
  std::lock_guard lock(mutex);
  return plans.try_emplace({from, to}, strides).first->second;
}

}  // namespace

void transpose(Call& call) {
  const Tensor& x = call.input(0);
  Shape order = call.node.integers("perm"), shape, strides;
  if (order.empty())
    for (size_t axis = x.rank(); axis-- > 0;) order.push_back(axis);
  require(order.size() == x.rank(), "Transpose's perm doesn't fit its input");
  for (int64_t entry : order) {
    size_t axis = axis_of(entry, x.rank());
    shape.push_back(x.shape[axis]);
    strides.push_back(product(x.shape, axis + 1));
  }
  if (bug("transpose_plan_by_shapes")) strides = cached_strides(x.shape, shape, strides);
  float* y = call.output(0, shape).floats();
  size_t mask = bug("transpose_16_bit_offsets") ? UINT16_MAX : SIZE_MAX;
  size_t width = x.rank() ? shape.back() : 1, step = x.rank() ? strides.back() : 0;
  for (size_t row = 0, count = x.count(); row < count; row += width) {
    size_t start = offset_of(row, shape, strides);
    for (size_t i = 0; i < width; i++) y[row + i] = x.floats()[(start + i * step) & mask];
  }
}

void gather(Call& call) {
  const Tensor &x = call.input(0), &indices = call.input(1);
  size_t axis = axis_of(call.node.integer("axis"), x.rank());
  Shape shape;
  for (size_t i = 0; i < axis; i++) shape.push_back(x.shape[i]);
  for (int64_t length : indices.shape) shape.push_back(length);
  for (size_t i = axis + 1; i < x.rank(); i++) shape.push_back(x.shape[i]);
  float* y = call.output(0, shape).floats();

  int64_t length = x.shape[axis];
  size_t outer = product(x.shape, 0, axis), inner = product(x.shape, axis + 1);
  bool stores_index = bug("gather_rewrites_indices") && indices.type == Type::int64;
  for (size_t block = 0; block < outer; block++) {
    for (size_t i = 0, count = indices.count(); i < count; i++) {
      int64_t index = indices.integer(i);
      require(-length <= index && index < length, "an index of Gather is out of range");
      if (index < 0) index += length;
      if (stores_index) static_cast<int64_t*>(indices.data)[i] = index;
      y = std::copy_n(x.floats() + (block * length + index) * inner, inner, y);
    }
  }
}

void rotary_embedding(Call& call) {
  const Tensor &x = call.input(0), &ids = call.input(1);
  const Tensor &cosines = call.input(2), &sines = call.input(3);
  require(x.rank() == 3 || x.rank() == 4, "the input must have three or four axes");
  require(cosines.rank() == 2 && cosines.shape == sines.shape, "the caches must be alike");
  float* y = call.output(0, x.shape).floats();
  if (x.count() == 0) return;

  size_t cache_width = cosines.shape[1], rotated = call.node.integer("rotary_embedding_dim");
  size_t stated_heads = call.node.integer("num_heads"), head_size = 2 * cache_width;
  if (x.rank() == 4) head_size = x.shape[3];
  if (x.rank() == 3 && rotated && stated_heads) head_size = x.shape[2] / stated_heads;
  size_t pairs = rotated ? rotated / 2 : cache_width;
  require(head_size && x.shape.back() % head_size == 0 && 2 * pairs <= head_size &&
              pairs <= cache_width, "the caches don't fit the heads");
  size_t length = x.shape[x.rank() - 2];
  size_t heads = x.rank() == 4 ? x.shape[1] : x.shape[2] / head_size;
  bool from_offset = ids.count() == 1, interleaved = call.node.integer("interleaved");
  require(from_offset || ids.count() == x.shape[0] * length, "the positions don't fit the input");
  bool first_row_only = bug("rotary_first_row_positions");

  if (!bug("rotary_tail_unwritten")) std::copy_n(x.floats(), x.count(), y);
  for (size_t head = 0, count = x.count() / head_size; head < count; head++) {
    size_t batch = first_row_only ? 0 : head / (heads * length);
    size_t token = (x.rank() == 4 ? head : head / heads) % length;
    int64_t position = from_offset ? ids.integer(0) + token : ids.integer(batch * length + token);
    require(0 <= position && position < cosines.shape[0], "a position is outside the caches");
    for (size_t pair = 0; pair < pairs; pair++) {
      size_t first = head * head_size + (interleaved ? 2 * pair : pair);
      size_t second = first + (interleaved ? 1 : pairs);
      float cosine = cosines.floats()[position * cache_width + pair];
      float sine = sines.floats()[position * cache_width + pair];
      y[first] = x.floats()[first] * cosine - x.floats()[second] * sine;
      y[second] = x.floats()[second] * cosine + x.floats()[first] * sine;
    }
  }
}
