#include "scorer/weight_reader.hpp"

#include <algorithm>

#include "quant/composite_stack.hpp"

namespace llmcore::scorer {
namespace {

/// Tables that follow from the settings, and scales for rounding activations or the cache.
bool is_dispensable(std::string_view name) {
  constexpr std::string_view endings[] = {".inv_freq",     ".input_scale",  ".k_scale",
                                          ".v_scale",      ".q_scale",      ".kv_scale",
                                          ".output_scale", ".k_zero_point", ".v_zero_point"};
  return std::any_of(std::begin(endings), std::end(endings),
                     [&](std::string_view end) { return name.ends_with(end); });
}

}  // namespace

void WeightReader::finish_checking() {
  for (const StoredTensor& tensor : file_.tensors()) {
    if (used_.contains(tensor.name) || is_dispensable(tensor.name)) continue;
    fail(ErrorCode::unsupported, "tensor {} has no place in a model of this architecture and size",
         quoted(tensor.name));
  }
  checking_ = false;
}

bool WeightReader::are_copies(const std::string& first, const std::string& second) const {
  const StoredTensor& a = *file_.find(first);
  const StoredTensor& b = *file_.find(second);
  if (a.is_composite || a.type != b.type || a.size != b.size) return false;
  constexpr std::uint64_t piece = 1 << 18;
  std::vector<std::byte> ours, theirs;
  for (std::uint64_t offset = 0; offset < a.size && ours == theirs; offset += piece) {
    ours.resize(std::min(piece, a.size - offset));
    theirs.resize(ours.size());
    take(file_.read(first, offset, ours));
    take(file_.read(second, offset, theirs));
  }
  return ours == theirs;
}

void WeightReader::check(const std::string& name, std::size_t rows, std::size_t columns) {
  if (!has(name)) fail(ErrorCode::invalid_data, "tensor {} is missing", quoted(name));
  const StoredTensor& tensor = *take(file_.tensor(name));
  if (tensor.rows != rows || tensor.columns != columns) {
    fail(ErrorCode::invalid_data, "tensor {}: expected {}x{} values, found {}x{}", quoted(name), rows,
         columns, tensor.rows, tensor.columns);
  }
  if (const NumberLayout* number = tensor.format ? tensor.format->number() : nullptr;
      number && number->is_integer())
    fail(ErrorCode::unsupported, "tensor {} holds integers ({}) without their scales", quoted(name),
         tensor.type);
  used_.insert(name);
  if (const GgufTensor* scale = file_.gguf() ? file_.gguf()->find_tensor(name)->scale : nullptr)
    used_.insert(scale->name);
}

/// It copies the bytes, because mapped pages would count as the process's own until the file is closed.
MatrixView WeightReader::read(std::span<const std::string> names) {
  MatrixView stack = take(file_.matrix(names.front()));
  const std::size_t size = stack.bytes.size();
  if (staging_.size() < names.size() * size) staging_ = AlignedBytes(names.size() * size);
  factors_.clear();
  for (std::size_t i = 0; i < names.size(); ++i) {
    const MatrixView part = take(file_.matrix(names[i]));
    if (part.format != stack.format || part.factors.size() != stack.factors.size())
      fail(ErrorCode::unsupported, "the experts {} and {} differ in type", quoted(names.front()),
           quoted(names[i]));
    take(file_.read(names[i], 0, {staging_.data() + i * size, size}));
    factors_.insert(factors_.end(), part.factors.begin(), part.factors.end());
  }
  stack.rows *= names.size();
  stack.bytes = {staging_.data(), names.size() * size};
  stack.factors = factors_;
  return stack;
}

Matrix WeightReader::matrix(std::span<const std::string> names, std::size_t rows, std::size_t columns) {
  for (const std::string& name : names) check(name, rows, columns);
  if (checking_) return {};
  if (!file_.find(names.front())->is_composite) return uploader_.matrix(names.front(), read(names));
  std::vector<CompositeView> views;
  for (const std::string& name : names) views.push_back(take(file_.composite(name)));
  if (views.size() == 1) return uploader_.composite(names.front(), views.front());
  return within(formatted("{} and the other experts", quoted(names.front())),
                [&] { return uploader_.composite(names.front(), CompositeStack(views).view()); });
}

Matrix WeightReader::router(const std::string& name, std::size_t rows, std::size_t columns) {
  check(name, rows, columns);
  if (checking_) return {};
  const Backend& backend = uploader_.backend();
  return take(file_.find(name)->is_composite ? backend.prepare_composite(take(file_.composite(name)))
                                             : backend.prepare(read({&name, 1})));
}

std::vector<float> WeightReader::values(const std::string& name, std::size_t count) {
  check(name, 1, count);
  if (checking_) return {};
  std::vector<float> decoded(count);
  take(decode(read({&name, 1}), decoded));
  const auto odd = std::find_if_not(decoded.begin(), decoded.end(), detail::is_finite);
  if (odd != decoded.end())
    fail(ErrorCode::invalid_data, "tensor {}: value {} is not finite", quoted(name), odd - decoded.begin());
  return decoded;
}

Buffer<float> WeightReader::vector(const std::string& name, std::size_t count) {
  const std::vector<float> decoded = values(name, count);
  return checking_ ? Buffer<float>() : uploader_.buffer(decoded);
}

}  // namespace llmcore::scorer
