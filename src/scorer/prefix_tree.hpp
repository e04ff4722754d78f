#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

namespace llmcore::scorer {

/// A node of the tree, and also the row of the device's cache that holds the node's results.
using Slot = std::int32_t;
inline constexpr Slot no_slot = -2;

/// The token sequences whose results are cached, each in a slot. Every sequence starts at
/// position 0, so a path decides its last node's results and they never go stale.
///
/// Nodes are kept in order of use, each behind its parent. The least recently used is thus always a leaf,
/// and it is the one whose slot is taken when none is free. Only `grow` allocates.
class PrefixTree {
 public:
  PrefixTree();

  std::size_t capacity() const noexcept { return nodes_.size() - 1; }

  /// Adds free slots, up to this many in all.
  void grow(std::size_t capacity);

  /// The empty sequence. It has no row in the cache.
  static constexpr Slot root() noexcept { return -1; }

  /// Steps from `parent` along `token` and marks the child as used. Gives `no_slot` if there is none.
  /// Walks start at `root()`, or at a node of the latest walk.
  Slot follow(Slot parent, std::int32_t token) noexcept;

  /// The slot that the next `add` will take, evicting what it holds.
  Slot next_free() const noexcept { return order_.back(); }

  /// Adds a child that `follow` did not find. The path to it must be shorter than the capacity.
  Slot add(Slot parent, std::int32_t token) noexcept;

 private:
  struct Node {
    std::int32_t token = 0;
    Slot parent = no_slot;  ///< `no_slot` while the slot is free.
    Slot first_child = no_slot;
    Slot next_sibling = no_slot;
    std::list<Slot>::iterator place{};
  };

  Node& at(Slot slot) noexcept { return nodes_[static_cast<std::size_t>(slot - root())]; }
  void place_behind_parent(Slot slot) noexcept;
  void detach(Slot slot) noexcept;

  std::vector<Node> nodes_;
  std::list<Slot> order_;  ///< The root, the most recently used nodes, and at the end the free slots.
};

}  // namespace llmcore::scorer
