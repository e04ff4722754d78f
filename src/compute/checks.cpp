#include "compute/checks.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <variant>

#include "base/error.hpp"
#include "compute/handles.hpp"

namespace llmcore::compute {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_argument;

/// The elements that an operation touches in one buffer: `count` runs of `width`, one every `stride`.
struct Region {
  std::string_view name;
  const Storage* storage;  ///< Null for borrowed memory.
  std::size_t start, count, width, stride;
  bool written;

  std::size_t end() const { return start + (count - 1) * stride + width; }
  bool coincides(const Region& other) const {
    return start == other.start && width == other.width && (stride == other.stride || count == 1);
  }
};

bool overlap(const Region& a, const Region& b) {
  if (a.storage != b.storage || a.end() <= b.start || b.end() <= a.start) return false;
  // At one stride, as in a cache of thousands of slots, the runs that can meet all lie alike.
  if (a.stride == b.stride) {
    const Region& first = a.start <= b.start ? a : b;
    const Region& second = a.start <= b.start ? b : a;
    const std::size_t phase = (second.start - first.start) % a.stride;
    if (phase >= first.width && phase + second.width <= a.stride) return false;
  }
  for (std::size_t i = 0; i < a.count; ++i) {
    const std::size_t begin = a.start + i * a.stride;
    const std::size_t next = begin < b.start + b.width ? 0 : (begin - b.start - b.width) / b.stride + 1;
    if (next < b.count && b.start + next * b.stride < begin + a.width) return true;
  }
  return false;
}

bool same_routes(const Experts& a, const Experts& b) {
  if (a.count != b.count || a.used != b.used) return false;
  return a.count == 0 || (&storage_of(a.ids) == &storage_of(b.ids) && a.ids.offset() == b.ids.offset() &&
                          a.ids.stride() == b.ids.stride());
}

bool is_set(const FoldedCopy& copy) { return copy.reader || copy.output; }

bool has_copies(const Product& product) {
  return std::any_of(product.folded_copies.begin(), product.folded_copies.end(), is_set);
}

template <typename Enum>
void check_enum(Enum value, Enum last, std::string_view what) {
  if (value < Enum{} || value > last) fail(invalid, "unknown {}", what);
}

void check_epsilon(float epsilon) {
  if (!detail::is_finite(epsilon) || epsilon < 0) fail(invalid, "epsilon must be finite and not negative");
}

void check_index_range(std::size_t count, std::string_view what) {
  if (count > INT32_MAX) fail(ErrorCode::limit_exceeded, "expected fewer than 2^31 {}, got {}", what, count);
}

void check_heads(const Heads& heads, const Device& device) {
  if (heads.queries == 0 || heads.keys == 0 || heads.queries % heads.keys != 0)
    fail(invalid, "{} query heads cannot share {} key heads equally", heads.queries, heads.keys);
  if (heads.width == 0) fail(invalid, "the width of a head is missing");
  if (const std::size_t most = Heads::max_width * (device.is_host() ? 16 : 1); heads.width > most)
    fail(ErrorCode::limit_exceeded, "a head of {} values is over the limit of {}", heads.width, most);
  check_index_range(heads.queries, "heads");
}

class Checker {
 public:
  Checker(const Device& device, Inputs inputs) : device_(device), inputs_(inputs) {}

  bool operator()(Upload& op) { return flat("target", op.target, op.source.size() / sizeof(float), true); }
  bool operator()(Download& op) { return flat("source", op.source, op.target.size() / sizeof(float)); }

  bool operator()(Decode& op) {
    owned(op.matrix);
    op.rows = resolve(op.rows, op.matrix.rows(), "rows");
    return writes("output", op.output, op.rows.size(), op.matrix.columns());
  }

  bool operator()(Gather& op) {
    owned(op.matrix);
    if (op.matrix.rows() == 0 && op.count > 0) fail(invalid, "the matrix has no rows");
    flat("ids", op.ids, op.count);
    return writes("output", op.output, op.count, op.matrix.columns());
  }

  bool operator()(Multiply& op) {
    const bool first_has_work = op.gated ? gate(op.first) : product(op.first);
    if (!op.gated && !op.second.matrix) return first_has_work;
    const bool second_has_work = product(op.second);
    if (op.gated && (op.first.rows.size() != op.second.rows.size() || op.first.count != op.second.count)) {
      fail(invalid, "the gate has {} vectors of {} rows, the product {} of {}", op.first.count,
           op.first.rows.size(), op.second.count, op.second.rows.size());
    }
    if (op.gated && !same_routes(op.first.experts, op.second.experts)) {
      fail(invalid, "the gate and the product must have the same experts and buffer of ids");
    }
    if (!first_has_work) op.first = std::exchange(op.second, {});
    if (!second_has_work) op.second = {};
    return first_has_work || second_has_work;
  }

  bool operator()(Fold& op) {
    owned(op.copy.reader);
    return transforms(op.input, op.copy.output, op.count, op.copy.reader.columns());
  }

  bool operator()(Norm& op) {
    check_epsilon(op.epsilon);
    check_enum(op.kind, NormKind::layer, "kind of norm");
    flat("gain", op.gain, op.width);
    if (op.bias) flat("bias", op.bias, op.width);
    copies(op.folded_copies, op.width, op.count, op.width);
    return transforms(op.input, op.output, op.count, op.width);
  }

  bool operator()(AttentionInputs& op) {
    check_heads(op.heads, device_);
    check_epsilon(op.epsilon);
    if (op.query_gain) flat("query_gain", op.query_gain, op.heads.width);
    if (op.key_gain) flat("key_gain", op.key_gain, op.heads.width);
    rope(op.rope, op.heads, op.count);
    const bool stores = op.keys || op.values || op.cache.keys || op.cache.values || op.slots;
    if (op.queries || !stores) writes("queries", op.queries, op.count, op.heads.queries * op.heads.width);
    if (stores) {
      reads("keys", op.keys, op.count, op.heads.keys * op.heads.width);
      reads("values", op.values, op.count, op.heads.keys * op.heads.width);
      flat("slots", op.slots, op.count);
      cache(op.cache, op.heads, true);
    }
    return op.count > 0;
  }

  bool operator()(Attention& op) {
    check_heads(op.heads, device_);
    check_enum(op.precision, Precision::fast, "precision");
    if (!detail::is_finite(op.scale)) fail(invalid, "the scale is not finite");
    if (op.max_length == 0) fail(invalid, "max_length is missing");
    check_index_range(op.max_length, "positions on a path");
    cache(op.cache, op.heads, false);
    if (op.slots) {
      if (op.slots.size() == 0) fail(invalid, "the slots buffer is empty");
      flat("slots", op.slots, op.slots.size());
    }
    uses("paths", op.paths, op.count, 3, false);
    reads("queries", op.queries, op.count, op.heads.queries * op.heads.width);
    return writes("output", op.output, op.count, op.heads.queries * op.heads.width);
  }

  bool operator()(Routing& op) {
    if (op.experts > Routing::max_experts)
      fail(ErrorCode::limit_exceeded, "{} experts are over the limit of {}", op.experts,
           Routing::max_experts);
    if (op.used == 0 || op.used > op.experts)
      fail(invalid, "a token cannot use {} of {} experts", op.used, op.experts);
    reads("logits", op.logits, op.count, op.experts);
    uses("ids", op.ids, op.count, op.used, true);
    return writes("weights", op.weights, op.count, op.used);
  }

  bool operator()(ExpertSum& op) {
    if (op.used == 0) fail(invalid, "a token must use at least one expert");
    reads("input", op.input, checked_product(op.count, op.used, "the input"), op.width);
    reads("weights", op.weights, op.count, op.used);
    return op.residual ? transforms(op.residual, op.output, op.count, op.width, "residual")
                       : writes("output", op.output, op.count, op.width);
  }

  bool operator()(CopyRows& op) {
    op.input_count = indexed("from", op.from, op.count, op.input_count, "input_count");
    op.output_count = indexed("to", op.to, op.count, op.output_count, "output_count");
    reads("input", op.input, op.input_count, op.width);
    return writes("output", op.output, op.output_count, op.width) && op.count > 0;
  }

  bool operator()(LogSoftmax& op) { return transforms(op.input, op.output, op.count, op.width); }

  bool operator()(ReduceLogits& op) {
    head(op.head, op.precision);
    if (op.log_normalizers) writes("log_normalizers", op.log_normalizers, op.count, 1);
    if (op.best_tokens) flat("best_tokens", op.best_tokens, op.count, true);
    return reads("input", op.input, op.count, op.head.columns()) && (op.log_normalizers || op.best_tokens);
  }

  bool operator()(TargetLogProbabilities& op) {
    head(op.head, op.precision);
    if (!op.from) fail(invalid, "the from buffer is missing");
    indexed("from", op.from, op.count, op.input_count, "input_count");
    reads("input", op.input, op.input_count, op.head.columns());
    if (op.log_normalizers) reads("log_normalizers", op.log_normalizers, op.input_count, 1);
    flat("targets", op.targets, op.count);
    return flat("output", op.output, op.count, true);
  }

 private:
  void owned(const Matrix& matrix) const {
    if (!matrix) fail(invalid, "the matrix is missing");
    if (weights_of(matrix).device() != &device_) fail(invalid, "the matrix belongs to another backend");
  }

  /// Checks that `buffer` holds `count` vectors of `width`, and makes its stride explicit.
  template <typename T>
  void fits(std::string_view name, Buffer<T>& buffer, std::size_t count, std::size_t width) const {
    if (!buffer) fail(invalid, "the {} buffer is missing", name);
    if (const Device* owner = storage_of(buffer).device(); owner != &device_) {
      if (owner) fail(invalid, "the {} buffer belongs to another backend", name);
      if (!device_.is_host()) fail(invalid, "the {} buffer is borrowed, which only a CPU can use", name);
    }
    if (buffer.stride() == 0) detail::Handles::set_stride(buffer, width);
    if (count == 0 || width == 0) return;
    if (buffer.stride() < width) {
      fail(invalid, "the {} buffer's stride is {}, less than a vector's {} values", name, buffer.stride(),
           width);
    }
    if (width > buffer.size() || count - 1 > (buffer.size() - width) / buffer.stride()) {
      fail(invalid, "the {} buffer has {} values, too few for {} vectors of {} with a stride of {}", name,
           buffer.size(), count, width, buffer.stride());
    }
  }

  /// `fits`, and refuses an overlap with an earlier region if either is written. `twin` is a region that this
  /// one may coincide with. Returns whether there are any elements.
  template <typename T>
  bool uses(std::string_view name, Buffer<T>& buffer, std::size_t count, std::size_t width, bool written,
            const Region* twin = nullptr) {
    fits(name, buffer, count, width);
    const Storage& storage = storage_of(buffer);
    if (written && !storage.writable()) fail(invalid, "the {} buffer is read-only", name);
    if (count == 0 || width == 0) return false;
    const Region region{
        name, storage.device() ? &storage : nullptr, buffer.offset(), count, width, buffer.stride(), written};
    for (const Region& earlier : std::span(regions_).first(used_)) {
      if (!(written || earlier.written) || (&earlier == twin && region.coincides(earlier))) continue;
      if (overlap(earlier, region)) fail(invalid, "the {} and {} buffers overlap", earlier.name, name);
    }
    regions_[used_++] = region;
    return true;
  }

  bool reads(std::string_view name, Buffer<float>& buffer, std::size_t count, std::size_t width) {
    return uses(name, buffer, count, width, false);
  }

  bool writes(std::string_view name, Buffer<float>& buffer, std::size_t count, std::size_t width) {
    return uses(name, buffer, count, width, true);
  }

  /// A run of consecutive elements.
  template <typename T>
  bool flat(std::string_view name, Buffer<T>& buffer, std::size_t length, bool written = false) {
    if (buffer.stride() != 0) fail(invalid, "the {} buffer has a stride, but is used as one run", name);
    return uses(name, buffer, 1, length, written);
  }

  /// An output that may be its input.
  bool transforms(Buffer<float>& input, Buffer<float>& output, std::size_t count, std::size_t width,
                  std::string_view input_name = "input") {
    const Region* twin = reads(input_name, input, count, width) ? &regions_[used_ - 1] : nullptr;
    return uses("output", output, count, width, true, twin);
  }

  /// `count` optional indices into `limit` vectors. Returns how many vectors the operation may reach.
  std::size_t indexed(std::string_view name, Buffer<std::int32_t>& indices, std::size_t count,
                      std::size_t limit, std::string_view limit_name) {
    if (!indices) return count;
    if (flat(name, indices, count) && limit == 0) fail(invalid, "{} is missing", limit_name);
    check_index_range(limit, "vectors");
    return limit;
  }

  /// Copies of `count` vectors of `width`, for readers of `columns`.
  void copies(std::span<FoldedCopy> all, std::size_t columns, std::size_t count, std::size_t width) {
    for (FoldedCopy& copy : all) {
      if (!is_set(copy)) continue;
      owned(copy.reader);
      if (copy.reader.columns() != columns)
        fail(invalid, "a folded copy's reader has {} columns; expected {}", copy.reader.columns(), columns);
      writes("folded copy's", copy.output, count, width);
    }
  }

  void head(const Matrix& matrix, Precision precision) const {
    owned(matrix);
    if (matrix.rows() == 0 || matrix.columns() == 0) fail(invalid, "the head is empty");
    check_index_range(matrix.rows(), "tokens");
    check_enum(precision, Precision::fast, "precision");
  }

  void rope(Rope& rope, const Heads& heads, std::size_t count) {
    if (rope.pairs == 0) {
      if (rope.frequencies) fail(invalid, "the number of pairs to rotate is missing");
      return;
    }
    if (rope.pairs > heads.width / 2)
      fail(invalid, "a head of {} values has no {} pairs to rotate", heads.width, rope.pairs);
    check_enum(rope.pairing, RopePairing::halves, "pairing");
    flat("frequencies", rope.frequencies, 2 * rope.pairs);
    flat("positions", rope.positions, count);
  }

  void cache(KeyValueCache& cache, const Heads& heads, bool written) {
    check_enum(cache.type, CacheType::f16, "type of cache");
    if (cache.type == CacheType::f16 && heads.width % 2 != 0)
      fail(invalid, "an F16 cache needs heads of an even width, not {}", heads.width);
    if (cache.slots == 0) fail(invalid, "the cache has no slots");
    check_index_range(cache.slots, "slots");
    uses("cached keys", cache.keys, cache.slots, slot_elements(heads, cache.type), written);
    uses("cached values", cache.values, cache.slots, slot_elements(heads, cache.type), written);
  }

  /// Returns the number of matrices that are stacked.
  std::size_t experts(Product& p) {
    Experts& experts = p.experts;
    if (experts.count == 0) {
      if (experts.ids || experts.used != 1) fail(invalid, "the number of experts is missing");
      return 1;
    }
    if (p.matrix.rows() % experts.count != 0) {
      fail(invalid, "{} experts cannot share the matrix's {} rows equally", experts.count, p.matrix.rows());
    }
    if (experts.used == 0) fail(invalid, "a token must use at least one expert");
    if (checked_product(p.count, experts.used, "the output") > INT32_MAX || experts.count > INT32_MAX) {
      fail(ErrorCode::limit_exceeded, "a product has fewer than 2^31 experts and output vectors");
    }
    if (has_copies(p)) fail(invalid, "a product over experts has no folded copies");
    uses("ids", experts.ids, p.count, experts.used, false);
    return experts.count;
  }

  /// All of a product but what it writes.
  void operands(Product& p) {
    owned(p.matrix);
    const std::size_t stacked = experts(p);
    p.rows = resolve(p.rows, p.matrix.rows() / stacked, "rows");
    p.columns = resolve(p.columns, p.matrix.columns(), "columns");
    const std::size_t block = p.matrix.format().block_elements();
    if (p.columns.size() == 0) fail(invalid, "a product needs at least one column");
    if (p.columns.begin % block != 0 || (p.columns.end % block != 0 && p.columns.end != p.matrix.columns())) {
      fail(invalid, "columns {}:{} cut a block of {} values", p.columns.begin, p.columns.end, block);
    }
    check_enum(p.precision, Precision::fast, "precision");
    check_enum(p.activation, Activation::silu, "activation");
    if (inputs_ == Inputs::read_first) {
      fits("input", p.input, input_count(p), p.columns.size());
    } else {
      reads("input", p.input, input_count(p), p.columns.size());
    }
    if (p.bias) reads("bias", p.bias, stacked, p.rows.size());
  }

  bool gate(Product& p) {
    if (p.output || p.residual || has_copies(p)) {
      fail(invalid, "a gate has no output, residual or folded copies");
    }
    operands(p);
    return p.count > 0 && p.rows.size() > 0;
  }

  bool product(Product& p) {
    operands(p);
    const std::size_t rows = p.rows.size();
    copies(p.folded_copies, p.matrix.rows(), p.count, rows);
    return p.residual ? transforms(p.residual, p.output, output_count(p), rows, "residual")
                      : writes("output", p.output, output_count(p), rows);
  }

  const Device& device_;
  Inputs inputs_;
  /// Two products have the most: four buffers and four folded copies each.
  std::array<Region, 16> regions_;
  std::size_t used_ = 0;
};

}  // namespace

bool check(Operation& operation, const Device& device, Inputs inputs) {
  Checker checker(device, inputs);
  return std::visit(checker, operation);
}

Range resolve(Range range, std::size_t extent, std::string_view what) {
  if (range.end == Range::to_end) range.end = extent;
  if (range.begin > range.end || range.end > extent) {
    fail(invalid, "{} {}:{} are out of range: the matrix has {}", what, range.begin, range.end, extent);
  }
  return range;
}

}  // namespace llmcore::compute
