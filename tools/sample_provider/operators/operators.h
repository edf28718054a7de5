// What an operator's kernel is given, and the helpers that kernels share.
#pragma once
#include <algorithm>
#include <cmath>

#include "../bugs.h"
#include "../program.h"

// One run of one node.
struct Call {
  const Node& node;
  explicit Call(const Node& node) : node(node) {}
  virtual const Tensor& input(size_t index) = 0;
  // Allocates an output, whose elements are not initialized.
  virtual const Tensor& output(size_t index, const Shape& shape) = 0;
};

// Says whether the provider implements this node.
bool is_supported(const Node& node);
// Rewrites neighbouring nodes, if a planted bug asks for it.
void fuse_nodes(Program& program);
// Puts the program's constant weights in the layout that their kernels want.
void pack_weights(Program& program);
void run_node(Call& call);

// Returns the shape to which both shapes broadcast.
Shape broadcast(const Shape& a, const Shape& b);
// Returns the strides with which a tensor of shape `from` is read as one of shape `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);
// Returns where a tensor with these strides keeps the element at a row-major index of `shape`.
size_t offset_of(size_t index, const Shape& shape, const Shape& strides);
// Returns the tensor broadcast to a shape.
Tensor expanded(const Tensor& tensor, const Shape& shape);

// A row-major matrix, whose rows are `stride` elements apart.
struct Matrix {
  float* data;
  size_t stride;
};
// Sets c to the product of a, which is m by k, and b, which is k by n.
void multiply(Matrix a, Matrix b, Matrix c, size_t m, size_t k, size_t n);
Tensor transposed(const Tensor& matrix);

void add(Call&), mul(Call&), relu(Call&), sigmoid(Call&), gelu(Call&), fast_gelu(Call&);
void softmax(Call&), reduce_sum(Call&), layer_norm(Call&), skip_layer_norm(Call&);
void matmul(Call&), gemm(Call&), conv(Call&), max_pool(Call&);
void transpose(Call&), gather(Call&), rotary_embedding(Call&);
void quantize(Call&), dequantize(Call&), matmul_nbits(Call&);
