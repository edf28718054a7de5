// Operators that compute each element by itself.
#include "operators.h"

namespace {

template <class Function>
void unary(Call& call, Function function) {
  const Tensor& x = call.input(0);
  float* y = call.output(0, x.shape).floats();
  for (size_t i = 0, count = x.count(); i < count; i++) y[i] = function(x.floats()[i]);
}

template <class Function>
void binary(Call& call, Function function) {
  Tensor a = call.input(0), b = call.input(1);
  Shape shape = broadcast(a.shape, b.shape);
  if (bug("broadcast_plan_kept")) {
    std::vector<Tensor>& kept = call.node.kept;
    if (kept.empty() || kept[0].shape != shape) kept = {{a.type, shape}, {b.type, b.shape}};
    if (kept[1].count() <= b.count()) b.shape = kept[1].shape;
  }
  a = expanded(a, shape);
  b = expanded(b, shape);
  float* y = call.output(0, shape).floats();
  for (size_t i = 0, count = a.count(); i < count; i++)
    y[i] = function(a.floats()[i], b.floats()[i]);
}

float gelu_by_tanh(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

}  // namespace

void add(Call& call) {
  binary(call, [](float a, float b) { return a + b; });
}

void mul(Call& call) {
  binary(call, [](float a, float b) { return a * b; });
}

void relu(Call& call) {
  const Tensor& x = call.input(0);
  float* y = call.output(0, x.shape).floats();
  size_t count = x.count();
  for (size_t i = 0; i < count; i++) y[i] = x.floats()[i] < 0 ? 0 : x.floats()[i];
  if (bug("relu_writes_whole_vectors"))
    for (size_t i = count; i % 4 != 0; i++) y[i] = 0;
}

void sigmoid(Call& call) {
  if (bug("sigmoid_overflows"))
    return unary(call, [](float x) { return std::exp(x) / (1 + std::exp(x)); });
  unary(call, [](double x) { return 1 / (1 + std::exp(-x)); });
}

void gelu(Call& call) {
  if (bug("gelu_approximated")) return unary(call, gelu_by_tanh);
  unary(call, [](double x) { return 0.5 * x * std::erfc(-x * M_SQRT1_2); });
}

void fast_gelu(Call& call) {
  if (!call.node.has_input(1)) return unary(call, gelu_by_tanh);
  binary(call, [](float x, float bias) { return gelu_by_tanh(x + bias); });
}
