#pragma once

// Writes GGUF files for tests, straight from the specification and without checking anything.

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace llmcore::test {

class GgufBuilder {
 public:
  std::uint32_t version = 3;

  /// Adds a number, a bool, a string, or a vector (of vectors) of those. The stored type follows the C++
  /// type.
  template <typename T>
  GgufBuilder& key(std::string_view name, const T& value) {
    return raw_key(name, type_of<T>(), encoded(value));
  }

  GgufBuilder& raw_key(std::string_view name, std::uint32_t type, std::string_view bytes) {
    keys_.append(encoded(name)).append(encoded(type)).append(bytes);
    ++key_count_;
    return *this;
  }

  /// Adds `general.alignment`, and aligns the tensors added afterwards.
  GgufBuilder& align(std::uint32_t alignment) {
    alignment_ = alignment;
    return key("general.alignment", alignment);
  }

  /// Adds a tensor and its bytes. Extents come innermost first.
  GgufBuilder& tensor(std::string_view name, const std::vector<std::uint64_t>& extents, std::uint32_t type,
                      std::string_view bytes) {
    pad(data_);
    record(name, extents, type, data_.size());
    data_.append(bytes);
    return *this;
  }

  /// Adds only a tensor's record: for a wrong offset, or for data that the test writes after `bytes()`.
  GgufBuilder& record(std::string_view name, const std::vector<std::uint64_t>& extents, std::uint32_t type,
                      std::uint64_t offset) {
    records_.append(encoded(name)).append(encoded(static_cast<std::uint32_t>(extents.size())));
    for (const std::uint64_t extent : extents) records_.append(encoded(extent));
    records_.append(encoded(type)).append(encoded(offset));
    ++tensor_count_;
    return *this;
  }

  /// Adds the keys of shard `index`, from 0, of a split model.
  GgufBuilder& split(std::uint16_t index, std::uint16_t count, std::int32_t tensors_in_all) {
    return key("split.no", index).key("split.count", count).key("split.tensors.count", tensors_in_all);
  }

  /// The file. Nothing follows the last tensor.
  std::string bytes() const {
    std::string file = "GGUF";
    file.append(encoded(version)).append(encoded(tensor_count_)).append(encoded(key_count_));
    file.append(keys_).append(records_);
    if (tensor_count_ > 0) pad(file);
    return file.append(data_);
  }

  template <typename T>
  static std::string encoded(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return {reinterpret_cast<const char*>(&value), sizeof(value)};
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      return encoded<std::uint64_t>(std::string_view(value).size()).append(value);
    } else {
      using Item = typename T::value_type;
      std::string array = encoded(type_of<Item>()).append(encoded<std::uint64_t>(value.size()));
      for (const auto& item : value) array.append(encoded<Item>(item));
      return array;
    }
  }

 private:
  template <typename T>
  static constexpr std::uint32_t type_of() {
    if (std::is_same_v<T, bool>) return 7;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 6 : 12;
    if (std::is_integral_v<T>)
      return (sizeof(T) == 8 ? 10 : sizeof(T) / 2 * 2) + (std::is_signed_v<T> ? 1 : 0);
    return std::is_convertible_v<T, std::string_view> ? 8 : 9;
  }

  void pad(std::string& bytes) const {
    bytes.resize((bytes.size() + alignment_ - 1) / alignment_ * alignment_);
  }

  std::uint32_t alignment_ = 32;
  std::uint64_t key_count_ = 0;
  std::uint64_t tensor_count_ = 0;
  std::string keys_;
  std::string records_;
  std::string data_;
};

}  // namespace llmcore::test
