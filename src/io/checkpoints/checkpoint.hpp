#pragma once

// Finds the weights of a quantized folder among its tensors.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "llmcore/quant/composite.hpp"

namespace llmcore::checkpoints {

/// A part, and the tensors that its bytes and its codebook will come from.
struct Part : CompositePart {
  const StoredTensor* tensor = nullptr;
  const StoredTensor* codebook_tensor = nullptr;
};

/// A `CompositeView` whose bytes are still in the files.
struct Weight {
  std::string name{};
  /// The family and the kind of code, such as "gptq-int4".
  std::string type{};
  /// Outermost first: any stacking extents, the rows and the columns.
  std::vector<std::uint64_t> shape{};
  /// Whether the parts take stacked matrices for a single tall one.
  bool is_one_matrix = false;
  Part codes{};
  Part scales{};
  std::optional<Part> zeros{}, minimums{}, outer_scales{}, group_of_column{};
  float scale_addend = 0;
  std::size_t groups = 0;
  std::vector<float> factors{};
  /// All that it takes the place of.
  std::vector<const StoredTensor*> tensors{};

  /// It borrows the factors too. It has not been validated.
  CompositeView view(const std::function<std::span<const std::byte>(const StoredTensor&)>& bytes_of) const;
};

/// The files of a folder.
struct Folder {
  /// The parsed file of that name, if there is one.
  std::function<std::optional<Json>(const std::string& name)> json;
  std::span<const StoredTensor> tensors;
  std::function<const StoredTensor*(std::string_view name)> find;
  std::function<std::vector<std::byte>(const StoredTensor&)> read;
};

struct Checkpoint {
  /// Empty if the folder is not quantized.
  std::string family{};
  std::vector<Weight> weights{};
};

/// Fails if the folder is quantized in an unknown way, or its tensors contradict its settings.
Checkpoint recognize(const Folder& folder);

}  // namespace llmcore::checkpoints
