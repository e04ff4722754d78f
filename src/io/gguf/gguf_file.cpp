#include <map>
#include <mutex>

#include "io/file_kind.hpp"
#include "io/gguf/gguf_tensors.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {
namespace {

using SharedInput = std::shared_ptr<const InputBytes>;

std::string shard_suffix(GgufSplit split) {
  return formatted("-{:05}-of-{:05}.gguf", split.index + 1, split.count);
}

/// The path of shard `index`, given that of another.
std::string sibling_path(const std::string& path, GgufSplit split, std::uint32_t index) {
  const std::string suffix = shard_suffix(split);
  if (!path.ends_with(suffix)) {
    fail(ErrorCode::invalid_data,
         "{}: this is shard {} of {}; its name must end in '{}' for the others to be found", printable(path),
         split.index + 1, split.count, suffix);
  }
  return path.substr(0, path.size() - suffix.size()) + shard_suffix({index, split.count});
}

struct GgufShard {
  GgufShard(SharedInput bytes, GgufAllowance& allowance) : input(std::move(bytes)) {
    within_file(input->name(), [&] { place_gguf_tensors(header.emplace(*input, allowance), input->size()); });
  }

  SharedInput input;
  std::optional<GgufHeader> header;
};

}  // namespace

class GgufFile::State {
 public:
  /// `inputs` are all the shards in order, or one file, whose name leads to any others.
  explicit State(std::span<const SharedInput> inputs) : label(printable(inputs[0]->name())) {
    GgufAllowance allowance;
    GgufShard given(inputs[0], allowance);
    const bool by_name = inputs[0]->can_be_reopened();
    const GgufSplit split =
        by_name ? given.header->split : GgufSplit{0, static_cast<std::uint32_t>(inputs.size())};
    for (std::uint32_t i = 0; i < split.count; ++i) {
      if (i == split.index) {
        add(given, split);
        continue;
      }
      GgufShard shard(by_name
                          ? std::make_shared<InputBytes>(InputFile(sibling_path(inputs[0]->name(), split, i)))
                          : inputs[i],
                      allowance);
      add(shard, {i, split.count});
    }
    within(label, [&] {
      if (const auto promised = first->split_tensors;
          split.count > 1 && promised && promised != tensors.size()) {
        fail(ErrorCode::invalid_data, "key 'split.tensors.count' says {} tensors, but the shards hold {}",
             *promised, tensors.size());
      }
      index = index_tensors(tensors);
      link_gguf_tensors(tensors, index, first->keys);
    });
  }

  MatrixView view(const GgufTensor& tensor) const {
    return {*tensor.format, tensor.rows(), tensor.columns(),
            shards[tensor.shard]->map().subspan(tensor.offset, tensor.size), factors(tensor)};
  }

  /// Read on first use, and kept: in the file they may be unaligned, or narrower than F32.
  std::span<const float> factors(const GgufTensor& tensor) const {
    if (!tensor.scale) return {};
    const GgufTensor& scale = *tensor.scale;
    const std::lock_guard lock(factors_mutex_);
    if (!factors_.contains(&scale)) {
      std::vector<std::byte> bytes(scale.size);
      shards[scale.shard]->read(scale.offset, bytes);
      std::vector<float> values(scale.rows() * scale.columns());
      take(decode({*scale.format, 1, values.size(), bytes}, values));
      factors_[&scale] = std::move(values);
    }
    return factors_[&scale];
  }

  std::string label;
  std::optional<GgufHeader> first;
  std::vector<SharedInput> shards;
  std::vector<std::string> paths;
  std::vector<GgufTensor> tensors;
  NameIndex<GgufTensor> index;

 private:
  void add(GgufShard& shard, GgufSplit expected) {
    GgufHeader& header = *shard.header;
    if (header.split != expected) {
      fail(ErrorCode::invalid_data, "{}: expected shard {} of {}, but its split keys say {} of {}",
           printable(shard.input->name()), expected.index + 1, expected.count, header.split.index + 1,
           header.split.count);
    }
    shards.push_back(shard.input);
    paths.push_back(shard.input->can_be_reopened() ? shard.input->name() : "");
    if (expected.index == 0) {
      tensors.swap(first.emplace(std::move(header)).records);
      return;
    }
    for (GgufTensor& tensor : header.records) tensors.emplace_back(std::move(tensor)).shard = expected.index;
  }

  mutable std::mutex factors_mutex_;
  mutable std::map<const GgufTensor*, std::vector<float>> factors_;
};

GgufFile::GgufFile(std::span<const SharedInput> inputs) : state_(std::make_shared<const State>(inputs)) {}

Result<GgufFile> GgufFile::open(const std::string& path) {
  return guarded("", [&] {
    const SharedInput input = std::make_shared<InputBytes>(InputFile(path));
    return GgufFile({&input, 1});
  });
}

Result<GgufFile> GgufFile::from_bytes(std::span<const std::byte> bytes) { return from_shards({&bytes, 1}); }

Result<GgufFile> GgufFile::from_shards(std::span<const std::span<const std::byte>> shards) {
  return guarded("", [&] {
    if (shards.empty()) fail(ErrorCode::invalid_argument, "GGUF in memory: expected at least one shard");
    std::vector<SharedInput> inputs;
    for (const std::span<const std::byte> bytes : shards) {
      const std::string shard = inputs.empty() ? "" : formatted(", shard {}", inputs.size() + 1);
      inputs.push_back(std::make_shared<InputBytes>(bytes, "GGUF in memory" + shard));
    }
    return GgufFile(inputs);
  });
}

std::uint32_t GgufFile::version() const { return state_->first->version; }
std::uint32_t GgufFile::alignment() const { return state_->first->alignment; }
std::span<const GgufValue> GgufFile::metadata() const { return state_->first->metadata; }
std::span<const std::string> GgufFile::shard_paths() const { return state_->paths; }
std::span<const GgufTensor> GgufFile::tensors() const { return state_->tensors; }
const GgufValue* GgufFile::find(std::string_view key) const { return state_->first->keys.find(key); }
const GgufTensor* GgufFile::find_tensor(std::string_view name) const { return state_->index.find(name); }

Error GgufFile::missing_key(std::string_view key) const {
  return guarded(state_->label, [&] { fail(ErrorCode::not_found, "no key {}", quoted(key)); }).error();
}

Result<MatrixView> GgufFile::matrix(std::string_view name) const {
  return guarded(state_->label, [&] { return state_->view(decodable(state_->index.at(name))); });
}

Result<MatrixView> GgufFile::matrix(std::string_view name, std::size_t expert) const {
  return guarded(state_->label, [&] {
    const GgufTensor& tensor = decodable(state_->index.at(name));
    if (expert >= tensor.experts()) {
      fail(ErrorCode::invalid_argument, "tensor {} has {} experts, so there is no expert {}", quoted(name),
           tensor.experts(), expert);
    }
    MatrixView view = state_->view(tensor);
    const std::uint64_t size = tensor.size / tensor.experts();
    view.rows /= tensor.experts();
    view.bytes = view.bytes.subspan(expert * size, size);
    if (view.factors.size() > 1) view.factors = view.factors.subspan(expert, 1);
    return view;
  });
}

Result<std::span<const float>> GgufFile::factors(std::string_view name) const {
  return guarded(state_->label, [&] { return state_->factors(decodable(state_->index.at(name))); });
}

Result<void> GgufFile::read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
  return guarded(state_->label, [&] {
    const GgufTensor& tensor = state_->index.at(name);
    state_->shards[tensor.shard]->read_part(tensor, offset, out);
  });
}

}  // namespace llmcore
