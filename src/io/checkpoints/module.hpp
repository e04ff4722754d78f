#pragma once

// What the families are written in.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoints/checkpoint.hpp"

namespace llmcore::checkpoints {

using Shape = std::vector<std::uint64_t>;

/// The settings of a quantized folder. Where several objects hold a key, the first counts.
class Settings {
 public:
  explicit Settings(std::vector<Json> objects) : objects_(std::move(objects)) {}

  std::optional<Json> find(std::string_view key) const;
  Json operator[](std::string_view key) const;

  /// The word of `known` that a key has, in any letter case. An absent one is the first of those.
  std::string choice(std::string_view key, std::initializer_list<std::string_view> known) const;
  /// Refuses a key that is anything but absent, false or empty.
  void forbid(std::string_view key) const;

 private:
  std::vector<Json> objects_;
};

/// Fails with `unsupported`, naming the key and its value.
[[noreturn]] void unsupported(std::string_view key, const Json& value, std::string_view supported = {});

/// The length of a group or a tile.
std::size_t extent_of(const Json& value);

/// What the numbers of a tensor must be.
enum class Holds {
  words,        ///< 32-bit integers.
  bytes,        ///< 8-bit integers.
  integers,     ///< Of up to 32 bits.
  byte_floats,  ///< FP8.
  scales,       ///< Floats of up to 32 bits, or E8M0 as unsigned bytes.
  anything,
};

/// The tensors whose names start alike, and the weight that they become.
class Module {
 public:
  /// The prefix ends with its dot or underscore.
  Module(const Folder& folder, std::string prefix) : folder_(folder), prefix_(std::move(prefix)) {
    weight.name = prefix_ + "weight";
  }

  std::string name() const { return prefix_.substr(0, prefix_.size() - 1); }
  bool has(std::string_view suffix) const { return folder_.find(prefix_ + std::string(suffix)) != nullptr; }

  /// A tensor, which then belongs to the weight. Fails if it is missing or holds other numbers.
  const StoredTensor& take(std::string_view suffix, Holds holds);
  /// Refuses the module if it has this tensor.
  void forbid(std::string_view suffix) const;
  std::vector<std::byte> read(const StoredTensor& tensor) const { return folder_.read(tensor); }
  /// The values of a small tensor, which has either `least` or `most` of them.
  std::vector<double> values(std::string_view suffix, std::size_t least, std::size_t most);

  /// Sets the weight's shape. Any extents of `codes` but the last `inner` stack matrices.
  void set_shape(const StoredTensor& codes, std::uint64_t rows, std::uint64_t columns, std::size_t inner = 2);
  std::uint64_t rows() const { return weight.shape.rbegin()[1]; }
  std::uint64_t columns() const { return weight.shape.back(); }
  std::uint64_t matrices() const;

  /// Sets the shape and the codes from a tensor with a stream in each row: of `number`, or of its own type.
  void set_codes(std::string_view suffix, Holds holds, std::optional<NumberLayout> number = {});
  /// A tensor that has `shape` for each matrix, with a stream in each of its rows.
  Part part(std::string_view suffix, Holds holds, const Shape& shape);
  /// One that has a number for each tile of the matrix.
  Part tiles(std::string_view suffix, Holds holds, std::size_t tile_rows, std::size_t tile_columns);
  /// Sets the factors from a tensor with one value in all, or for each matrix.
  void set_factors(std::string_view suffix);

  Weight weight;

 private:
  const Folder& folder_;
  std::string prefix_;
};

/// The extent `back` places before the last. Fails unless the tensor is at least a matrix.
std::uint64_t extent(const StoredTensor& tensor, std::size_t back);

struct Family {
  /// The ends of the names that mark a module as quantized. So does a `weight` of codes.
  std::vector<std::string_view> marks;
  /// Describes a module's weight, and returns what to call its codes if their type does not say enough.
  std::function<std::string(Module&)> describe;
};

// Each checks the settings that hold for a whole folder.
Family awq(const Settings& settings);
Family bitsandbytes(const Settings& settings);
Family compressed_tensors(const Settings& settings);
Family fp8(const Settings& settings);
Family gptq(const Settings& settings);
Family mlx(const Settings& settings);
Family modelopt(const Settings& settings);
Family mxfp4(const Settings& settings);

}  // namespace llmcore::checkpoints
