#include "attention.hpp"

#include <ggml-impl.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include "weights.hpp"

namespace llmcore::ggml {
namespace {

/// A mask's F16 values: zero and minus infinity.
constexpr std::uint16_t seen = 0;
constexpr std::uint16_t hidden = 0xfc00;

/// Whether each token's heads are of `type` and lie end to end, at whole floats.
bool has_joined_heads(const ggml_tensor& tensor, ggml_type type) {
  return tensor.type == type && tensor.ne[3] == 1 && tensor.nb[0] == ggml_type_size(type) &&
         (tensor.ne[2] == 1 || tensor.nb[2] == ggml_row_size(type, tensor.ne[0])) && tensor.nb[1] != 0 &&
         (tensor.nb[1] | reinterpret_cast<std::uintptr_t>(tensor.data)) % sizeof(float) == 0;
}

Buffer<float> tokens_of(const ggml_tensor& tensor, std::size_t stride_bytes) {
  return Buffer<float>::borrow({static_cast<float*>(tensor.data), ggml_nbytes(&tensor) / sizeof(float)})
      .view(0, stride_bytes / sizeof(float));
}

}  // namespace

void MaskPaths::read() {
  are_runs_ = true;
  for (std::size_t query = 0; are_runs_ && query < paths_.size() / 3; ++query) {
    const auto* row = static_cast<const std::uint16_t*>(mask_.data) + query * mask_.ne[0];
    const auto* last = row + mask_.ne[0];
    const auto* begin = std::find(row, last, seen);
    const auto* end = std::find_if(begin, last, [](std::uint16_t value) { return value != seen; });
    are_runs_ = begin != end && std::count(row, last, hidden) == mask_.ne[0] - (end - begin);
    std::int32_t* path = &paths_[3 * query];
    path[0] = begin == row ? static_cast<std::int32_t>(end - row) : 0;
    path[1] = static_cast<std::int32_t>(begin - row);
    path[2] = begin == row ? 0 : static_cast<std::int32_t>(end - row);
  }
}

bool is_plain_attention(const ggml_tensor& node) {
  if (node.op != GGML_OP_FLASH_ATTN_EXT) return false;
  // The parameters are the scale, the slopes, the cap and the precision. Later versions add to both lists.
  const auto is_set = [](auto value) { return value != decltype(value){}; };
  if (std::ranges::any_of(std::span(node.src).subspan(4), is_set) || node.op_params[1] != 0 ||
      node.op_params[2] != 0 || std::ranges::any_of(std::span(node.op_params).subspan(4), is_set)) {
    return false;
  }
  const ggml_tensor& keys = *node.src[1];
  const ggml_tensor* mask = node.src[3];
  return mask && mask->type == GGML_TYPE_F16 && ggml_is_matrix(mask) && ggml_is_contiguous(mask) &&
         mask->ne[0] == keys.ne[1] && mask->ne[1] >= node.src[0]->ne[1] &&
         has_joined_heads(*node.src[0], GGML_TYPE_F32) && has_joined_heads(keys, GGML_TYPE_F16) &&
         has_joined_heads(*node.src[2], GGML_TYPE_F16) && ggml_are_same_shape(&keys, node.src[2]);
}

std::optional<SplitAttention> attention_of(const ggml_tensor& node, const MaskPaths& paths) {
  const ggml_tensor& queries = *node.src[0];
  const ggml_tensor& keys = *node.src[1];
  const ggml_tensor& values = *node.src[2];
  const auto extent = [](const ggml_tensor& tensor, int axis) {
    return static_cast<std::size_t>(tensor.ne[axis]);
  };
  const KeyValueCache cache{tokens_of(keys, keys.nb[1]), tokens_of(values, values.nb[1]), extent(keys, 1),
                            CacheType::f16};
  Result<SplitAttention> split =
      SplitAttention::create(backend(), {.queries = tokens_of(queries, queries.nb[1]),
                                         .output = tokens_of(node, node.nb[2]),
                                         .count = extent(queries, 1),
                                         .heads = {extent(queries, 2), extent(keys, 2), extent(keys, 0)},
                                         .scale = ggml_get_op_params_f32(&node, 0),
                                         .cache = cache,
                                         .paths = paths.buffer(),
                                         .max_length = extent(keys, 1)});
  return split ? std::optional(*std::move(split)) : std::nullopt;
}

}  // namespace llmcore::ggml
