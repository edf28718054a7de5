// Operators on quantized tensors.
#include "operators.h"

namespace {

// Calls function(index, scale, zero point) for each element of the first input.
template <class Function>
void for_each_scaled(Call& call, Function function) {
  const Tensor &x = call.input(0), &scales = call.input(1);
  const Tensor* zeros = call.node.has_input(2) ? &call.input(2) : nullptr;
  size_t count = x.count(), channels = scales.count(), inner = count;
  require(!zeros || zeros->count() == channels, "each scale needs one zero point");
  if (channels != 1) {
    size_t axis = axis_of(call.node.integer("axis", 1), x.rank());
    require(size_t(x.shape[axis]) == channels, "the scales don't fit the axis");
    inner = product(x.shape, axis + 1);
  }
  for (size_t start = 0; start < count; start += inner) {
    size_t channel = start / inner % channels;
    float scale = scales.floats()[channel], zero = zeros ? zeros->integer(channel) : 0;
    for (size_t i = start; i < start + inner; i++) function(i, scale, zero);
  }
}

// Reads one of the 4-bit numbers that a tensor packs two to a byte, low bits first.
int nibble(const Tensor& packed, size_t index) {
  return static_cast<uint8_t*>(packed.data)[index / 2] >> (index % 2 * 4) & 15;
}

// Rounds to the precision of float16, which has 11 bits and no step below 2 to the -24.
float rounded_to_half(float value) {
  int exponent = 0;
  std::frexp(value, &exponent);
  int step = std::max(exponent - 11, -24);
  return std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
}

// Converts as x86 does, where all that doesn't fit becomes the lowest integer.
int32_t to_int32(float value) { return std::fabs(value) < 0x1p31f ? int32_t(value) : INT32_MIN; }

// The weights of a MatMulNBits node.
struct BlockWeights {
  const Tensor &packed, &scales;
  const Tensor* zeros;
  size_t depth, block_size, blocks;

  float zero_point(size_t column, size_t block) const {
    if (!zeros) return 8;
    if (zeros->type == Type::float32) return zeros->floats()[column * blocks + block];
    static const bool unpadded = bug("nbits_zero_points_unpadded");
    return nibble(*zeros, column * (unpadded ? blocks : blocks + blocks % 2) + block);
  }

  // Writes one column of the weights as floats, `stride` elements apart.
  void unpack(size_t column, float* target, size_t stride) const {
    static const bool half_scales = bug("nbits_scales_in_half");
    for (size_t block = 0; block < blocks; block++) {
      float scale = scales.floats()[column * blocks + block], zero = zero_point(column, block);
      if (half_scales) scale = rounded_to_half(scale);
      for (size_t i = block * block_size; i < std::min((block + 1) * block_size, depth); i++)
        target[i * stride] = (nibble(packed, column * blocks * block_size + i) - zero) * scale;
    }
  }
};

}  // namespace

void quantize(Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.output(0, x.shape);
  float lowest = y.type == Type::int8 ? -128 : 0;
  bool away_from_zero = bug("quantize_rounds_ties_away");
  bool casts_first = bug("quantize_casts_before_clamp");
  for_each_scaled(call, [&](size_t i, float scale, float zero) {
    float quotient = x.floats()[i] / scale;
    float level = (away_from_zero ? std::round(quotient) : std::nearbyint(quotient)) + zero;
    if (casts_first) level = to_int32(level);
    static_cast<uint8_t*>(y.data)[i] = int(std::fmin(std::fmax(level, lowest), lowest + 255));
  });
}

void dequantize(Call& call) {
  const Tensor& x = call.input(0);
  float* y = call.output(0, x.shape).floats();
  if (bug("dequantize_subtracts_in_int8") && x.type == Type::int8)
    return for_each_scaled(call, [&](size_t i, float scale, float zero) {
      y[i] = int8_t(x.integer(i) - int(zero)) * scale;
    });
  for_each_scaled(call,
                  [&](size_t i, float scale, float zero) { y[i] = (x.integer(i) - zero) * scale; });
}

void matmul_nbits(Call& call) {
  const Node& node = call.node;
  const Tensor& a = call.input(0);
  size_t k = node.integer("K"), n = node.integer("N"), block_size = node.integer("block_size");
  require(a.rank() && size_t(a.shape.back()) == k && block_size, "the input doesn't fit K");
  size_t blocks = (k + block_size - 1) / block_size;
  const Tensor* zeros = node.has_input(3) ? &call.input(3) : nullptr;
  BlockWeights weights = {call.input(1), call.input(2), zeros, k, block_size, blocks};
  require(weights.packed.count() == n * blocks * block_size / 2 &&
              weights.scales.count() == n * blocks, "the weights don't fit K and N");
  if (zeros) {
    size_t per_column = zeros->type == Type::float32 ? blocks : (blocks + 1) / 2;
    require(zeros->count() == n * per_column, "the zero points don't fit K and N");
  }

  Shape shape = a.shape;
  shape.back() = n;
  float* y = call.output(0, shape).floats();
  size_t m = product(shape, 0, shape.size() - 1);
  // Only a panel of columns is unpacked at a time, so that large weights need little memory.
  constexpr size_t panel_width = 48;
  Tensor panel = allocate(Type::float32, {int64_t(k), panel_width});
  for (size_t left = 0; left < n; left += panel_width) {
    size_t width = std::min(panel_width, n - left);
    for (size_t j = 0; j < width; j++) weights.unpack(left + j, panel.floats() + j, width);
    multiply({a.floats(), k}, {panel.floats(), width}, {y + left, n}, m, k, width);
  }
  if (!node.has_input(5)) return;
  Tensor bias = expanded(call.input(5), shape);
  for (size_t i = 0; i < m * n; i++) y[i] += bias.floats()[i];
}
