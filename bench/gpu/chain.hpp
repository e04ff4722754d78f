#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "llmcore/backend/backend.hpp"

namespace llmcore::bench {

struct ChainSetup {
  std::size_t products = 0;
  /// Each product reads the output of the one before, so that a barrier parts them as in a model. Every
  /// `length`th starts again from the input, which keeps the values in range.
  std::size_t length = 1;
  /// Orders the products of a matrix that is not square, by having them all write one buffer.
  bool shared_output = false;
};

/// Products that rotate through copies of a matrix. A run records them afresh, as an engine would, and
/// submits them in several lists so that the device works while the host records. ggml does that inside.
class Chain {
 public:
  Chain(const Backend& backend, std::vector<Matrix> copies, std::span<const float> input,
        const ChainSetup& setup)
      : copies_(std::move(copies)),
        setup_(setup),
        count_(input.size() / copies_[0].columns()),
        input_(take(backend.allocate(input.size()))) {
    for (std::size_t i = 0; i < setup.products; i += products_per_list) {
      lists_.push_back(take(backend.make_command_list()));
    }
    const RowScaledLayout* layout = copies_[0].format().row_scaled();
    const bool folds = layout && layout->column_field && setup.length > 1;
    for (std::size_t i = 0; i < setup.products; ++i) {
      const auto allocate = [&] { return take(backend.allocate(count_ * copies_[0].rows())); };
      outputs_.push_back(setup.shared_output && i > 0 ? outputs_[0] : allocate());
      if (folds) folded_.push_back(allocate());
    }
    take(lists_[0].upload(input, input_));
    take(lists_[0].run());
  }

  void run() {
    std::vector<Ticket> tickets;
    for (std::size_t i = 0; i < setup_.products; ++i) {
      CommandList& list = lists_[i / products_per_list];
      take(list.multiply(product(i)));
      if ((i + 1) % products_per_list == 0 || i + 1 == setup_.products)
        tickets.push_back(take(list.submit()));
    }
    for (Ticket& ticket : tickets) take(ticket.wait());
  }

  /// Of the first product.
  std::vector<float> output() {
    std::vector<float> values(outputs_[0].size());
    take(lists_[0].download(outputs_[0], values));
    take(lists_[0].run());
    return values;
  }

 private:
  static constexpr std::size_t products_per_list = 64;

  Product product(std::size_t i) const {
    Product product{.matrix = copies_[i % copies_.size()],
                    .input = input_,
                    .output = outputs_[i],
                    .count = count_,
                    .precision = Precision::fast};
    if (i % setup_.length != 0) {
      product.input_is_folded = !folded_.empty();
      product.input = product.input_is_folded ? folded_[i - 1] : outputs_[i - 1];
    }
    if (!folded_.empty()) product.folded_copies[0] = {copies_[(i + 1) % copies_.size()], folded_[i]};
    return product;
  }

  std::vector<Matrix> copies_;
  ChainSetup setup_;
  std::size_t count_;
  Buffer<float> input_;
  std::vector<Buffer<float>> outputs_;
  std::vector<Buffer<float>> folded_;
  std::vector<CommandList> lists_;
};

}  // namespace llmcore::bench
