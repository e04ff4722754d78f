#pragma once

// The names of a file's keys and tensors, of which there may be a million.

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace llmcore {

/// `within`, but it spells out the name only if `body` fails.
template <typename Body>
decltype(auto) naming(std::string_view kind, std::string_view name, const Body& body) {
  try {
    return body();
  } catch (...) {
    fail(current_error(formatted("{} {}", kind, quoted(name))));
  }
}

/// Finds items, which must stay where they are, by name. Sorted rather than hashed, so that no choice of
/// names can make it slow.
template <typename Item>
class NameIndex {
 public:
  NameIndex() = default;

  /// Refuses a repeated name. `kind` is what messages call an item.
  NameIndex(std::span<Item> items, const auto& name_of, std::string_view kind) : kind_(kind) {
    entries_.reserve(items.size());
    for (Item& item : items) entries_.emplace_back(name_of(item), &item);
    std::sort(entries_.begin(), entries_.end());
    for (std::size_t i = 1; i < entries_.size(); ++i) {
      if (entries_[i - 1].first != entries_[i].first) continue;
      fail(ErrorCode::invalid_data, "duplicate {} {}: it appears twice", kind, quoted(entries_[i].first));
    }
  }

  Item* find(std::string_view name) const {
    const std::size_t i = position(name);
    return i < entries_.size() && entries_[i].first == name ? entries_[i].second : nullptr;
  }

  /// Fails with the names that there are, or if they are many, those that sort nearest.
  Item& at(std::string_view name) const {
    if (Item* item = find(name)) return *item;
    const std::size_t reach = entries_.size() <= 64 ? 64 : 6;
    const std::size_t middle = position(name);
    std::vector<std::string> names;
    for (std::size_t i = middle - std::min(middle, reach); i < std::min(middle + reach, entries_.size()); ++i)
      names.push_back(quoted(entries_[i].first));
    fail(ErrorCode::not_found, "no {} {}; {} {}", kind_, quoted(name),
         names.size() == entries_.size() ? "it has" : formatted("its {} include", entries_.size()),
         names.empty() ? "none" : joined(names));
  }

 private:
  std::size_t position(std::string_view name) const {
    const auto before = [&](const auto& entry) { return entry.first < name; };
    return std::partition_point(entries_.begin(), entries_.end(), before) - entries_.begin();
  }

  std::string_view kind_;
  std::vector<std::pair<std::string_view, Item*>> entries_;
};

template <typename Tensor>
NameIndex<Tensor> index_tensors(std::vector<Tensor>& tensors) {
  return {tensors, [](const Tensor& tensor) { return std::string_view(tensor.name); }, "tensor"};
}

/// Fails with the tensor's problem, if it has one.
template <typename Tensor>
const Tensor& decodable(const Tensor& tensor) {
  if (tensor.problem.empty()) return tensor;
  fail(ErrorCode::unsupported, "tensor {} {}", quoted(tensor.name), tensor.problem);
}

}  // namespace llmcore
