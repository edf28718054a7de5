// Matrix products, and the packing of their constant weights.
#include "operators.h"

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
void multiply(Matrix a, Matrix b, Matrix c, size_t m, size_t k, size_t n) {
  // One tile of b stays in the cache while every row of a passes over it.
  constexpr size_t tile = 256;
  if (bug("product_drops_last_tile") && k > tile) k -= k % tile;
  for (size_t i = 0; i < m; i++) std::fill_n(c.data + i * c.stride, n, 0.f);
  for (size_t top = 0; top < k; top += tile) {
    for (size_t left = 0; left < n; left += tile) {
      size_t bottom = std::min(top + tile, k), right = std::min(left + tile, n);
      for (size_t i = 0; i < m; i++) {
        float* __restrict sums = c.data + i * c.stride;
        for (size_t p = top; p < bottom; p++) {
          float factor = a.data[i * a.stride + p];
          const float* row = b.data + p * b.stride;
          for (size_t j = left; j < right; j++) sums[j] += factor * row[j];
        }
      }
    }
  }
}

Tensor transposed(const Tensor& matrix) {
  require(matrix.rank() == 2, "Gemm's operands must be matrices");
  Tensor result = allocate(Type::float32, {matrix.shape[1], matrix.shape[0]});
  size_t rows = matrix.shape[0], columns = matrix.shape[1];
  for (size_t top = 0; top < rows; top += 16)
    for (size_t j = 0; j < columns; j++)
      for (size_t i = top; i < std::min(top + 16, rows); i++)
        result.floats()[j * rows + i] = matrix.floats()[i * columns + j];
  return result;
}

void pack_weights(Program& program) {
  for (Node& node : program.nodes) {
    if (node.op != "Gemm" || !node.integer("transB") || node.packed) continue;
    std::string& name = node.inputs[1].name;
    if (!program.constants.count(name)) continue;
    // Another node may read the same weights as they are, so the packed ones get their own name.
    Tensor packed = transposed(program.constants.at(name));
    name += " (packed)";
    program.constants[name] = packed;
    node.packed = true;
  }
}

void matmul(Call& call) {
  const Tensor &a = call.input(0), &b = call.input(1);
  require(a.rank() && b.rank(), "MatMul takes no scalars");
  Shape a_batch(a.shape.begin(), a.shape.end() - std::min<size_t>(a.rank(), 2));
  Shape b_batch(b.shape.begin(), b.shape.end() - std::min<size_t>(b.rank(), 2));
  size_t m = a.rank() > 1 ? a.shape[a.rank() - 2] : 1, k = a.shape.back();
  size_t n = b.rank() > 1 ? b.shape.back() : 1;
  require(b.shape[b_batch.size()] == a.shape.back(), "MatMul's inner dimensions differ");

  Shape batch = broadcast(a_batch, b_batch), shape = batch;
  if (a.rank() > 1) shape.push_back(m);
  if (b.rank() > 1) shape.push_back(n);
  float* y = call.output(0, shape).floats();
  Shape a_strides = broadcast_strides(a_batch, batch);
  Shape b_strides = broadcast_strides(b_batch, batch);
  bool cycles = bug("matmul_cycles_batches");
  for (size_t i = 0; i < product(batch); i++) {
    float* left = a.floats() + offset_of(i, batch, a_strides) * m * k;
    float* right = b.floats() + offset_of(i, batch, b_strides) * k * n;
    if (cycles) right = b.floats() + i % product(b_batch) * k * n;
    multiply({left, k}, {right, n}, {y + i * m * n, n}, m, k, n);
  }
}

void gemm(Call& call) {
  const Node& node = call.node;
  Tensor a = call.input(0), b = call.input(1);
  if (node.integer("transA")) a = transposed(a);
  if (node.integer("transB") && !node.packed) {
    b = transposed(b);
    if (bug("gemm_packs_input_once")) {
      if (node.kept.empty() || node.kept[0].shape != b.shape) node.kept = {b};
      b = node.kept[0];
    }
  }
  require(a.rank() == 2 && b.rank() == 2, "Gemm's operands must be matrices");
  require(a.shape[1] == b.shape[0], "Gemm's inner dimensions differ");
  size_t m = a.shape[0], k = a.shape[1], n = b.shape[1];
  Shape shape = {a.shape[0], b.shape[1]};
  float* y = call.output(0, shape).floats();
  multiply({a.floats(), k}, {b.floats(), n}, {y, n}, m, k, n);

  float alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  for (size_t i = 0; i < m * n; i++) y[i] *= alpha;
  if (!node.has_input(2) || beta == 0) return;
  Tensor c = call.input(2);
  if (bug("gemm_column_bias") && c.count() == n) c.shape = {shape[1]};
  c = expanded(c, shape);
  for (size_t i = 0; i < m * n; i++) y[i] += beta * c.floats()[i];
}
