#include "llmcore/io/gguf.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "io/gguf/gguf_header.hpp"

namespace llmcore {
namespace {

/// An open file, or the caller's bytes.
class Shard {
 public:
  explicit Shard(const std::string& path) : file_(path) {}
  explicit Shard(std::span<const std::byte> bytes) : bytes_(bytes) {}

  GgufReader reader(std::uint64_t limit = GgufFile::max_header_bytes) const {
    return file_ ? GgufReader(*file_, limit) : GgufReader(bytes_, limit);
  }

  std::span<const std::byte> mapped() const {
    if (!file_) return bytes_;
    const std::lock_guard lock(mutex_);
    if (mapping_.bytes().empty()) mapping_ = MappedFile(*file_);
    return mapping_.bytes();
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const {
    if (file_) return file_->read_at(offset, out);
    std::copy_n(bytes_.data() + offset, out.size(), out.data());
  }

  GgufOutline outline{};

 private:
  std::optional<InputFile> file_;
  std::span<const std::byte> bytes_;
  mutable std::mutex mutex_;
  mutable MappedFile mapping_;
};

std::string shard_suffix(GgufSplit split) {
  return formatted("-{:05}-of-{:05}.gguf", split.index + 1, split.count);
}

/// The part of a shard's path that all shards share.
std::string split_prefix(const std::string& path, GgufSplit split) {
  const std::string suffix = shard_suffix(split);
  if (!path.ends_with(suffix)) {
    fail(ErrorCode::invalid_data,
         "{}: this is shard {} of {}; its name must end in '{}' for the others to be found", printable(path),
         split.index + 1, split.count, suffix);
  }
  return path.substr(0, path.size() - suffix.size());
}

/// Positions by name. A tree rather than a hash table, so that no choice of names can make it slow.
class NameIndex {
 public:
  void add(std::string_view name, std::string_view kind) {
    if (!positions_.emplace(name, positions_.size()).second) {
      fail(ErrorCode::invalid_data, "duplicate {} {}", kind, quoted(name));
    }
  }

  template <typename Item>
  const Item* find(std::string_view name, const std::vector<Item>& items) const {
    const auto found = positions_.find(name);
    return found == positions_.end() ? nullptr : &items[found->second];
  }

  /// The names, or if they are many, those that sort nearest to `name`.
  std::string choices(std::string_view name) const {
    constexpr std::size_t most_listed = 64;
    constexpr std::size_t neighbours = 6;
    auto first = positions_.begin();
    auto last = positions_.end();
    const bool all = positions_.size() <= most_listed;
    if (!all) first = last = positions_.lower_bound(name);
    for (std::size_t i = 0; i < neighbours && !all; ++i) {
      if (first != positions_.begin()) --first;
      if (last != positions_.end()) ++last;
    }
    std::vector<std::string> names;
    for (; first != last; ++first) names.push_back(quoted(first->first));
    if (names.empty()) return "it has none";
    return all ? formatted("it has {}", joined(names))
               : formatted("its {} include {}", positions_.size(), joined(names));
  }

 private:
  std::map<std::string_view, std::size_t> positions_;
};

}  // namespace

class GgufFile::State {
 public:
  explicit State(const std::string& path) : label_(printable(path)) {
    GgufChecker checker;
    const GgufSplit split = add_shard(path, label_, checker);
    paths.push_back(path);
    if (split.count > 1) open_split(path, split, checker);
    finish(std::move(checker));
  }

  explicit State(std::span<const std::span<const std::byte>> shards) : label_("GGUF in memory") {
    if (shards.empty()) fail(ErrorCode::invalid_argument, "{}: expected at least one shard", label_);
    GgufChecker checker;
    const auto count = static_cast<std::uint32_t>(shards.size());
    for (std::uint32_t i = 0; i < count; ++i) {
      const std::string label = count == 1 ? label_ : formatted("{}, shard {}", label_, i + 1);
      expect_split(add_shard(shards[i], label, checker), {i, count}, label);
      paths.emplace_back();
    }
    finish(std::move(checker));
  }

  const GgufOutline& outline() const { return shards_.front().outline; }
  const std::string& label() const { return label_; }
  const Shard& shard_of(const GgufTensor& tensor) const { return shards_[tensor.shard]; }

  const GgufTensor& named_tensor(std::string_view name) const {
    const GgufTensor* tensor = tensor_index.find(name, tensors);
    if (!tensor) fail(ErrorCode::not_found, "no tensor {}; {}", quoted(name), tensor_index.choices(name));
    return *tensor;
  }

  const GgufTensor& usable_tensor(std::string_view name) const {
    const GgufTensor& tensor = named_tensor(name);
    if (tensor.format) return tensor;
    fail(ErrorCode::unsupported, "tensor {} has the unknown type {}", quoted(name), tensor.ggml_id);
  }

  /// Of the first shard.
  std::vector<GgufValue> metadata;
  std::vector<GgufTensor> tensors;
  std::vector<std::string> paths;
  NameIndex key_index;
  NameIndex tensor_index;

 private:
  static void expect_split(GgufSplit found, GgufSplit expected, std::string_view label) {
    if (found == expected) return;
    fail(ErrorCode::invalid_data, "{}: expected shard {} of {}, but its split keys say {} of {}", label,
         expected.index + 1, expected.count, found.index + 1, found.count);
  }

  template <typename Source>
  GgufSplit add_shard(const Source& source, std::string_view label, GgufChecker& checker) {
    Shard& shard = shards_.emplace_back(source);
    GgufReader reader = shard.reader(max_header_bytes - checker.header_bytes);
    shard.outline = within(label, [&] { return checker.check(reader); });
    return shard.outline.split;
  }

  /// Continues after the shard at `path` has shown that there are more, starting over unless it is the first.
  void open_split(const std::string& path, GgufSplit split, GgufChecker& checker) {
    const std::string prefix = split_prefix(path, split);
    if (split.index != 0) {
      shards_.clear();
      paths.clear();
      checker = {};
    }
    while (shards_.size() < split.count) {
      const GgufSplit expected{static_cast<std::uint32_t>(shards_.size()), split.count};
      const std::string& next = paths.emplace_back(prefix + shard_suffix(expected));
      expect_split(add_shard(next, printable(next), checker), expected, printable(next));
    }
  }

  /// Makes the checks that span all shards, and only then keeps what their headers say.
  void finish(GgufChecker checker) {
    within(label_, [&] {
      if (const auto promised = outline().split_tensors;
          shards_.size() > 1 && promised && promised != checker.tensors) {
        fail(ErrorCode::invalid_data, "key 'split.tensors.count' says {} tensors, but the shards hold {}",
             *promised, checker.tensors);
      }
      checker.tensor_names.refuse_repeat("tensor", [&](RepeatFinder::Place place) {
        return shards_[place.shard].reader().name_at(place.position);
      });
      tensors.reserve(checker.tensors);
      for (std::size_t i = 0; i < shards_.size(); ++i) {
        GgufReader reader = shards_[i].reader();
        if (i == 0) metadata = read_gguf_metadata(reader, outline());
        read_gguf_tensors(reader, shards_[i].outline, i, tensors);
      }
      for (const GgufValue& value : metadata) key_index.add(value.key(), "key");
      for (const GgufTensor& tensor : tensors) tensor_index.add(tensor.name, "tensor");
    });
  }

  std::string label_;
  std::deque<Shard> shards_;
};

Result<GgufFile> GgufFile::open(const std::string& path) {
  return guarded("", [&] { return GgufFile(std::make_shared<const State>(path)); });
}

Result<GgufFile> GgufFile::from_bytes(std::span<const std::byte> bytes) { return from_shards({&bytes, 1}); }

Result<GgufFile> GgufFile::from_shards(std::span<const std::span<const std::byte>> shards) {
  return guarded("", [&] { return GgufFile(std::make_shared<const State>(shards)); });
}

std::uint32_t GgufFile::version() const { return state_->outline().version; }
std::uint32_t GgufFile::alignment() const { return state_->outline().alignment; }
std::span<const GgufValue> GgufFile::metadata() const { return state_->metadata; }
std::span<const std::string> GgufFile::shard_paths() const { return state_->paths; }
std::span<const GgufTensor> GgufFile::tensors() const { return state_->tensors; }

const GgufValue* GgufFile::find(std::string_view key) const {
  return state_->key_index.find(key, state_->metadata);
}

const GgufTensor* GgufFile::find_tensor(std::string_view name) const {
  return state_->tensor_index.find(name, state_->tensors);
}

Error GgufFile::missing_key(std::string_view key) const {
  return guarded(state_->label(), [&] { fail(ErrorCode::not_found, "no key {}", quoted(key)); }).error();
}

Result<MatrixView> GgufFile::matrix(std::string_view name) const {
  return guarded(state_->label(), [&] {
    const GgufTensor& tensor = state_->usable_tensor(name);
    return MatrixView{*tensor.format, tensor.rows(), tensor.columns(),
                      state_->shard_of(tensor).mapped().subspan(tensor.offset, tensor.size)};
  });
}

Result<MatrixView> GgufFile::matrix(std::string_view name, std::size_t expert) const {
  return guarded(state_->label(), [&] {
    const GgufTensor& tensor = state_->usable_tensor(name);
    if (expert >= tensor.experts()) {
      fail(ErrorCode::invalid_argument, "tensor {} has {} experts, so there is no expert {}", quoted(name),
           tensor.experts(), expert);
    }
    const std::uint64_t size = tensor.size / tensor.experts();
    return MatrixView{*tensor.format, tensor.rows() / tensor.experts(), tensor.columns(),
                      state_->shard_of(tensor).mapped().subspan(tensor.offset + expert * size, size)};
  });
}

Result<void> GgufFile::read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
  return guarded(state_->label(), [&] {
    const GgufTensor& tensor = state_->named_tensor(name);
    if (offset > tensor.size || out.size() > tensor.size - offset) {
      fail(ErrorCode::invalid_argument, "tensor {} has {} bytes, too few to read {} from offset {}",
           quoted(name), tensor.size, out.size(), offset);
    }
    state_->shard_of(tensor).read(tensor.offset + offset, out);
  });
}

}  // namespace llmcore
