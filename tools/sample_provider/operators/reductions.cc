// Operators that reduce along axes: sums, Softmax and normalizations.
#include "operators.h"

namespace {

// What normalizes one row.
struct Moments {
  double mean, inverse_deviation;
};

Moments moments_of(const float* x, size_t width, float epsilon) {
  if (bug("variance_in_one_pass")) {
    float sum = 0, squares = 0;
    for (size_t i = 0; i < width; i++) {
      sum += x[i];
      squares += x[i] * x[i];
    }
    float mean = sum / width;
    return {mean, 1 / std::sqrt(std::max(squares / width - mean * mean, 0.f) + epsilon)};
  }
  double sum = 0, squares = 0;
  for (size_t i = 0; i < width; i++) sum += x[i];
  double mean = sum / width;
  for (size_t i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
  if (bug("epsilon_outside_root")) return {mean, 1 / (std::sqrt(squares / width) + epsilon)};
  return {mean, 1 / std::sqrt(squares / width + epsilon)};
}

// Returns an optional input broadcast to a shape, or zeros.
Tensor input_or_zeros(Call& call, size_t index, const Shape& shape) {
  if (call.node.has_input(index)) return expanded(call.input(index), shape);
  Tensor zeros = allocate(Type::float32, shape);
  std::fill_n(zeros.floats(), zeros.count(), 0.f);
  return zeros;
}

// Sums each block of a row, and then folds the upper half of those sums onto the lower half.
float sum_by_halving(const float* x, size_t width) {
  constexpr size_t block = 1024;
  std::vector<float> sums((width + block - 1) / block);
  for (size_t i = 0; i < width; i++) sums[i / block] += x[i];
  for (size_t half = sums.size() / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; i++) sums[i] += sums[i + half];
  return sums[0];
}

// Sums a row's exponentials in one pass, and rescales the sum whenever the maximum grows.
double running_sum(const float* x, size_t width, size_t stride) {
  double sum = 0, largest = -INFINITY;
  for (size_t i = 0; i < width; i++) {
    double next = std::max<double>(largest, x[i * stride]);
    sum = sum * std::exp(largest - next) + std::exp(x[i * stride] - next);
    largest = next;
  }
  return sum;
}

}  // namespace

void reduce_sum(Call& call) {
  const Tensor& x = call.input(0);
  Shape axes = call.node.integers("axes");
  if (call.node.has_input(1))
    for (size_t i = 0; i < call.input(1).count(); i++) axes.push_back(call.input(1).integer(i));
  if (bug("reduce_sum_keeps_axes")) {
    // Only the shape of the kept tensor is used, as a list.
    if (call.node.kept.empty()) call.node.kept = {{Type::int64, axes}};
    axes = call.node.kept[0].shape;
  }
  std::vector<char> reduced(x.rank(), axes.empty() && !call.node.integer("noop_with_empty_axes"));
  for (int64_t axis : axes) reduced[axis_of(axis, x.rank())] = true;

  Shape with_ones, without_ones;
  for (size_t axis = 0; axis < x.rank(); axis++) {
    with_ones.push_back(reduced[axis] ? 1 : x.shape[axis]);
    if (!reduced[axis]) without_ones.push_back(x.shape[axis]);
  }
  const Tensor& y = call.output(0, call.node.integer("keepdims", 1) ? with_ones : without_ones);
  if (bug("empty_sum_unwritten") && x.count() == 0) return;
  std::fill_n(y.floats(), y.count(), 0.f);

  Shape strides = broadcast_strides(with_ones, x.shape);
  size_t width = x.rank() ? x.shape.back() : 1, step = x.rank() ? strides.back() : 0;
  bool by_halving = bug("reduce_sum_odd_blocks") && step == 0;
  for (size_t row = 0, count = x.count(); row < count; row += width) {
    float* sums = y.floats() + offset_of(row, x.shape, strides);
    if (by_halving)
      *sums += sum_by_halving(x.floats() + row, width);
    else
      for (size_t i = 0; i < width; i++) sums[i * step] += x.floats()[row + i];
  }
}

void softmax(Call& call) {
  const Tensor& input = call.input(0);
  const Tensor& output = call.output(0, input.shape);
  size_t axis = axis_of(call.node.integer("axis", -1), input.rank());
  size_t outer = product(input.shape, 0, axis), width = input.shape[axis];
  size_t inner = product(input.shape, axis + 1);
  size_t summed = bug("softmax_long_row") ? std::min<size_t>(width, 4096) : width;

  Tensor scratch = allocate(Type::float32, {input.shape[axis]});
  if (bug("softmax_shared_scratch") && width <= 65536) {
    static float shared[65536];
    scratch.data = shared;
  }
  float* powers = scratch.floats();
  bool in_one_pass = bug("softmax_masked_start");
  for (size_t row = 0; row < outer * inner; row++) {
    size_t start = row / inner * width * inner + row % inner;
    const float* x = input.floats() + start;
    float largest = -INFINITY;
    for (size_t i = 0; i < width; i++) largest = std::max(largest, x[i * inner]);
    for (size_t i = 0; i < width; i++) powers[i] = std::exp(x[i * inner] - largest);
    double sum = 0;
    for (size_t i = 0; i < summed; i++) sum += powers[i];
    if (in_one_pass) sum = running_sum(x, width, inner);
    for (size_t i = 0; i < width; i++) output.floats()[start + i * inner] = powers[i] / sum;
  }
}

void layer_norm(Call& call) {
  const Tensor& x = call.input(0);
  size_t axis = axis_of(call.node.integer("axis", -1), x.rank());
  size_t rows = product(x.shape, 0, axis), width = product(x.shape, axis);
  Tensor scale = expanded(call.input(1), x.shape), bias = input_or_zeros(call, 2, x.shape);
  float epsilon = call.node.real("epsilon", 1e-5f);

  Shape per_row = x.shape;
  std::fill(per_row.begin() + axis, per_row.end(), 1);
  float* y = call.output(0, x.shape).floats();
  float* means = call.node.has_output(1) ? call.output(1, per_row).floats() : nullptr;
  float* inverses = call.node.has_output(2) ? call.output(2, per_row).floats() : nullptr;
  if (bug("layer_norm_grid_limit")) rows = std::min<size_t>(rows, UINT16_MAX);
  for (size_t row = 0; row < rows; row++) {
    auto [mean, inverse] = moments_of(x.floats() + row * width, width, epsilon);
    if (means) means[row] = mean;
    if (inverses) inverses[row] = inverse;
    for (size_t i = row * width; i < (row + 1) * width; i++)
      y[i] = (x.floats()[i] - mean) * inverse * scale.floats()[i] + bias.floats()[i];
  }
}

void skip_layer_norm(Call& call) {
  const Tensor& x = call.input(0);
  require(x.rank() >= 2, "the input must have two or three axes");
  Shape row_shape = {x.shape.back()};
  Tensor skip = expanded(call.input(1), x.shape), gamma = expanded(call.input(2), row_shape);
  Tensor beta = input_or_zeros(call, 3, row_shape), bias = input_or_zeros(call, 4, row_shape);
  float epsilon = call.node.real("epsilon", 1e-12f);

  float* y = call.output(0, x.shape).floats();
  float* sums = bug("residual_added_in_place") ? x.floats() : y;
  if (call.node.has_output(3)) sums = call.output(3, x.shape).floats();
  size_t width = x.shape.back();
  for (size_t row = 0, count = x.count(); row < count; row += width) {
    for (size_t i = 0; i < width; i++)
      sums[row + i] = x.floats()[row + i] + skip.floats()[row + i] + bias.floats()[i];
    auto [mean, inverse] = moments_of(sums + row, width, epsilon);
    for (size_t i = 0; i < width; i++)
      y[row + i] = (sums[row + i] - mean) * inverse * gamma.floats()[i] + beta.floats()[i];
  }
}
