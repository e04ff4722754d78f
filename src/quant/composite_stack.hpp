#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "llmcore/quant/composite.hpp"

namespace llmcore {

/// A copy of weights that are stored apart, such as experts, as one stack.
class CompositeStack {
 public:
  /// The views are valid. Fails unless they are single matrices that differ only in their numbers, and have
  /// the same group indices and codebooks. It borrows those.
  explicit CompositeStack(std::span<const CompositeView> views);
  CompositeStack(const CompositeStack&) = delete;
  CompositeStack& operator=(const CompositeStack&) = delete;

  const CompositeView& view() const { return view_; }

 private:
  void join_scales(CompositeView& view);
  CompositePart stacked(std::span<const CompositePart> parts);

  CompositeView view_;
  std::list<std::vector<std::byte>> memory_;
  std::vector<float> factors_;
};

}  // namespace llmcore
