#include "c/calls.hpp"
#include "llmcore/compute/split_product.hpp"

using namespace llmcore;
using namespace llmcore::c;

namespace {

template <typename T>
Buffer<T> readable(const T* values, std::size_t size, std::size_t stride, const char* name) {
  return values || size > 0 ? Buffer<T>::borrow_read_only(array(values, size, name)).view(0, stride)
                            : Buffer<T>();
}

Range part_of(std::size_t first, std::size_t count) {
  return count == 0 ? Range{first} : range_of(first, count);
}

Product product_of(const llmcore_product& p) {
  if (p.count == 0 && p.input_size > 0)
    fail(ErrorCode::invalid_argument, "there is an input, but `count` is 0");
  return {
      .matrix = required(p.matrix, "matrix").matrix,
      .input = readable(p.input, p.input_size, p.input_stride, "input"),
      .output = p.output
                    ? Buffer<float>::borrow(array(p.output, p.output_size, "output")).view(0, p.output_stride)
                    : Buffer<float>(),
      .count = p.count,
      .rows = part_of(p.first_row, p.rows),
      .columns = part_of(p.first_column, p.columns),
      .precision = precision_of(p.precision),
      .bias = readable(p.bias, p.bias_size, 0, "bias"),
      .activation = static_cast<Activation>(p.activation),
      .residual = readable(p.residual, p.residual_size, p.residual_stride, "residual"),
      .experts = {p.experts, std::max<std::size_t>(p.experts_used, p.experts == 0),
                  readable(p.expert_ids, p.expert_ids_size, p.expert_ids_stride, "expert_ids"),
                  p.input_per_expert != 0}};
}

Product gate_of(const llmcore_product& product) {
  const llmcore_product gate = read_struct(product.gate, "gate");
  if (gate.gate) fail(ErrorCode::invalid_argument, "a gate has no gate of its own");
  return product_of(gate);
}

SplitProduct split(const llmcore_product* pointer) {
  const llmcore_product product = read_struct(pointer, "product");
  return take(product.gate ? SplitProduct::create_gated(gate_of(product), product_of(product))
                           : SplitProduct::create(product_of(product)));
}

std::span<std::byte> scratch_of(void* scratch, std::size_t bytes) {
  return array(static_cast<std::byte*>(scratch), bytes, "scratch");
}

}  // namespace

llmcore_status llmcore_matmul(const llmcore_matrix* matrix, const float* input, size_t input_count,
                              float* output, size_t output_count, llmcore_precision precision,
                              llmcore_error** error) {
  return call(error, [&] {
    const Backend& backend = backend_of(&required(matrix, "matrix").owner);
    take(backend.matmul(matrix->matrix, array(input, input_count, "input"),
                        array(output, output_count, "output"), precision_of(precision)));
  });
}

llmcore_status llmcore_multiply(const llmcore_product* pointer, llmcore_error** error) {
  return call(error, [&] {
    const llmcore_product product = read_struct(pointer, "product");
    llmcore_backend::Shared& owner = *required(product.matrix, "matrix").owner.shared;
    const auto loan = owner.lists.borrow();
    CommandList& list = *loan ? **loan : loan->emplace(take(owner.backend.make_command_list()));
    take(product.gate ? list.multiply_gated(gate_of(product), product_of(product))
                      : list.multiply(product_of(product)));
    take(list.run());
  });
}

llmcore_status llmcore_scratch_bytes(const llmcore_product* product, size_t parts, size_t* bytes,
                                     llmcore_error** error) {
  return call(error, [&] { required(bytes, "bytes") = split(product).scratch_bytes(parts); });
}

llmcore_status llmcore_quantize_part(const llmcore_product* product, size_t part, size_t parts, void* scratch,
                                     size_t scratch_bytes, llmcore_error** error) {
  return call(error, [&] { take(split(product).quantize(part, parts, scratch_of(scratch, scratch_bytes))); });
}

llmcore_status llmcore_multiply_part(const llmcore_product* product, size_t part, size_t parts, void* scratch,
                                     size_t scratch_bytes, llmcore_error** error) {
  return call(error, [&] { take(split(product).multiply(part, parts, scratch_of(scratch, scratch_bytes))); });
}
