#include "importance_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "io/system/file.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

/// The files of the largest mixtures of experts have 1.5 GB.
constexpr std::uint64_t max_importance_bytes = std::uint64_t{4} << 30;

}  // namespace

ImportanceFile::ImportanceFile(const std::string& path) : path_(path) {
  const std::string contents = read_file(path, max_importance_bytes);
  within(printable(input_name(path)), [&] {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(contents));
    contents.starts_with("GGUF") ? read_gguf(bytes) : read_dat(bytes);
    if (entries_.empty()) fail(ErrorCode::invalid_data, "not an importance file: it has no entries");
  });
}

void ImportanceFile::add(const std::string& name, std::span<const std::byte> floats) {
  std::vector<float> sums(floats.size() / sizeof(float));
  if (sums.empty()) fail(ErrorCode::invalid_data, "the entry {} is empty", quoted(name));
  std::memcpy(sums.data(), floats.data(), floats.size());
  const auto bad =
      std::find_if(sums.begin(), sums.end(), [](float sum) { return !std::isfinite(sum) || sum < 0; });
  if (bad != sums.end())
    fail(ErrorCode::invalid_data, "the entry {} holds {}, which is no sum of squares", quoted(name), *bad);
  if (!entries_.emplace(name, std::move(sums)).second)
    fail(ErrorCode::invalid_data, "there are two entries for {}", quoted(name));
}

// Each entry also has counts of the inputs. They divide all of a matrix's sums alike, which changes nothing.
void ImportanceFile::read_gguf(std::span<const std::byte> bytes) {
  constexpr std::string_view suffix = ".in_sum2";
  const GgufFile file = take(GgufFile::from_bytes(bytes));
  for (const GgufTensor& tensor : file.tensors()) {
    if (!tensor.name.ends_with(suffix)) continue;
    if (tensor.format != Format()) fail(ErrorCode::invalid_data, "tensor {} is not F32", quoted(tensor.name));
    add(tensor.name.substr(0, tensor.name.size() - suffix.size()), bytes.subspan(tensor.offset, tensor.size));
  }
}

// A count of entries, and for each: a name, a count of calls and the sums. The name of the text may follow.
void ImportanceFile::read_dat(std::span<const std::byte> bytes) {
  const auto next = [&](std::uint64_t size) {
    if (size > bytes.size()) fail(ErrorCode::invalid_data, "not an importance file, or a truncated one");
    return std::exchange(bytes, bytes.subspan(size)).first(size);
  };
  const auto next_count = [&] {
    std::uint32_t count = 0;
    std::memcpy(&count, next(sizeof(count)).data(), sizeof(count));
    return std::uint64_t{count};
  };
  for (std::uint64_t left = next_count(); left > 0; --left) {
    const std::string name(as_text(next(next_count())));
    next_count();
    add(name, next(next_count() * sizeof(float)));
  }
}

std::span<const float> ImportanceFile::of(const StoredTensor& tensor) const {
  const auto entry = entries_.find(tensor.name);
  if (entry == entries_.end()) return {};
  const std::size_t count = entry->second.size();
  if (count == tensor.columns || count == tensor.columns * experts_of(tensor)) return entry->second;
  fail(ErrorCode::invalid_data, "{} has {} importances for {}, which is {}: was it made for another model?",
       printable(input_name(path_)), count, quoted(tensor.name), shape_text(tensor.shape));
}

}  // namespace llmcore::cli
