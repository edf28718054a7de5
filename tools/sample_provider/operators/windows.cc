// Operators that slide a window over images.
#include "operators.h"

namespace {

// How the window moves along one axis of the image.
struct Slide {
  int64_t length, kernel, stride, dilation, padding, positions;
  bool clamps_start = false;

  // Returns the coordinate that a tap of the window reads at a position, or -1 in the padding.
  int64_t source(int64_t position, int64_t tap) const {
    int64_t coordinate = position * stride + tap * dilation - padding;
    // A window whose start is clamped counts its taps from the image's edge.
    if (clamps_start && coordinate > 0 && position * stride < padding)
      coordinate -= coordinate % dilation;
    return 0 <= coordinate && coordinate < length ? coordinate : -1;
  }
};

Slide slide_of(const Node& node, size_t axis, int64_t length, int64_t kernel) {
  int64_t stride = node.integers("strides", {1, 1}).at(axis);
  int64_t dilation = node.integers("dilations", {1, 1}).at(axis);
  require(stride > 0 && dilation > 0, "strides and dilations must be positive");
  int64_t span = (kernel - 1) * dilation + 1;
  std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    int64_t positions = (length + stride - 1) / stride;
    int64_t total = std::max<int64_t>((positions - 1) * stride + span - length, 0);
    bool lower = mode == "SAME_LOWER" && !bug("same_lower_pads_the_end");
    return {length, kernel, stride, dilation, (total + lower) / 2, positions};
  }
  Shape pads = mode == "VALID" ? Shape(4) : node.integers("pads", Shape(4));
  int64_t room = length + pads.at(axis) + pads.at(axis + 2) - span;
  bool rounds_up = node.integer("ceil_mode");
  int64_t positions = (room + (rounds_up ? stride - 1 : 0) + stride) / stride;
  if (rounds_up && (positions - 1) * stride >= length + pads[axis]) positions--;
  require(positions >= 0, "the window is larger than the padded image");
  return {length, kernel, stride, dilation, pads[axis], positions};
}

// Says whether a coordinate lies outside the strip of the image that is loaded for a position.
bool is_outside_strip(const Slide& slide, int64_t position, int64_t coordinate) {
  constexpr int64_t strip = 256;
  int64_t first = position / strip * strip;
  return first > 0 && coordinate < first * slide.stride;
}

// Lays out the windows of one output row as the columns of a matrix.
void unfold_row(const float* image, size_t channels, const Slide& down, const Slide& across,
                int64_t row, float* columns) {
  bool without_halo = bug("conv_strips_without_halo");
  for (size_t channel = 0; channel < channels; channel++) {
    const float* plane = image + channel * down.length * across.length;
    for (int64_t i = 0; i < down.kernel; i++) {
      for (int64_t j = 0; j < across.kernel; j++) {
        for (int64_t column = 0; column < across.positions; column++) {
          int64_t y = down.source(row, i), x = across.source(column, j);
          if (without_halo && is_outside_strip(across, column, x)) x = -1;
          *columns++ = y < 0 || x < 0 ? 0 : plane[y * across.length + x];
        }
      }
    }
  }
}

}  // namespace

void conv(Call& call) {
  const Tensor &x = call.input(0), &w = call.input(1);
  int64_t groups = call.node.integer("group", 1);
  require(x.rank() == 4 && w.rank() == 4, "Conv's operands must have four axes");
  require(groups > 0 && x.shape[1] == w.shape[1] * groups && w.shape[0] % groups == 0,
          "Conv's channels don't fit its groups");
  Slide down = slide_of(call.node, 0, x.shape[2], w.shape[2]);
  Slide across = slide_of(call.node, 1, x.shape[3], w.shape[3]);
  const Tensor& y = call.output(0, {x.shape[0], w.shape[0], down.positions, across.positions});

  size_t channels = w.shape[1], filters = w.shape[0] / groups, depth = product(w.shape, 1);
  size_t width = across.positions, area = product(y.shape, 2);
  Tensor columns = allocate(Type::float32, {int64_t(depth), across.positions});
  if (bug("conv_leaks_scratch")) call.node.kept.push_back(columns);
  size_t group_size = bug("depthwise_one_filter") && channels == 1 ? depth : filters * depth;
  for (int64_t part = 0; part < x.shape[0] * groups; part++) {
    const float* image = x.floats() + part * channels * product(x.shape, 2);
    Matrix weights = {w.floats() + part % groups * group_size, depth};
    for (int64_t row = 0; row < down.positions; row++) {
      unfold_row(image, channels, down, across, row, columns.floats());
      Matrix sums = {y.floats() + part * filters * area + row * width, area};
      multiply(weights, {columns.floats(), width}, sums, filters, depth, width);
    }
  }
  if (!call.node.has_input(2)) return;
  Tensor bias = expanded(call.input(2), {w.shape[0]});
  for (size_t plane = 0; plane < product(y.shape, 0, 2); plane++) {
    float addend = bias.floats()[plane % w.shape[0]];
    for (size_t i = 0; i < area; i++) y.floats()[plane * area + i] += addend;
  }
}

void max_pool(Call& call) {
  const Tensor& input = call.input(0);
  require(input.rank() == 4, "MaxPool's input must have four axes");
  Shape kernel = call.node.integers("kernel_shape");
  Slide down = slide_of(call.node, 0, input.shape[2], kernel.at(0));
  Slide across = slide_of(call.node, 1, input.shape[3], kernel.at(1));
  down.clamps_start = across.clamps_start = bug("max_pool_clamps_start");
  Shape shape = {input.shape[0], input.shape[1], down.positions, across.positions};
  float* output = call.output(0, shape).floats();
  float padding = bug("max_pool_pads_with_zero") ? 0 : -INFINITY;

  for (size_t index = 0; index < product(shape, 0, 2); index++) {
    const float* plane = input.floats() + index * down.length * across.length;
    for (int64_t position = 0; position < down.positions * across.positions; position++) {
      int64_t row = position / across.positions, column = position % across.positions;
      float largest = -INFINITY;
      for (int64_t i = 0; i < down.kernel; i++) {
        for (int64_t j = 0; j < across.kernel; j++) {
          int64_t y = down.source(row, i), x = across.source(column, j);
          float value = y < 0 || x < 0 ? padding : plane[y * across.length + x];
          if (value > largest || std::isnan(value)) largest = value;
        }
      }
      *output++ = largest;
    }
  }
}
