#include "scorer/prefix_tree.hpp"

#include <algorithm>
#include <iterator>

namespace llmcore::scorer {

PrefixTree::PrefixTree(std::size_t capacity) : nodes_(capacity + 1) {
  at(root()).place = order_.insert(order_.end(), root());
  for (Slot slot = 0; slot < root(); ++slot) at(slot).place = closed_.insert(closed_.begin(), slot);
}

void PrefixTree::open_slots(std::size_t count) noexcept {
  // The lowest slot is handed out first, so that a lightly used cache touches little of its memory.
  const auto still_closed = static_cast<std::ptrdiff_t>(capacity() - std::min(count, capacity()));
  if (still_closed >= std::ssize(closed_)) return;
  order_.splice(order_.end(), closed_, std::next(closed_.begin(), still_closed), closed_.end());
}

Slot PrefixTree::follow(Slot parent, std::int32_t token) noexcept {
  Slot child = at(parent).first_child;
  while (child != no_slot && at(child).token != token) child = at(child).next_sibling;
  if (child != no_slot) place_behind_parent(child);
  return child;
}

Slot PrefixTree::add(Slot parent, std::int32_t token) noexcept {
  const Slot slot = next_free();
  detach(slot);
  Node& node = at(slot);
  node.token = token;
  node.parent = parent;
  node.next_sibling = at(parent).first_child;
  at(parent).first_child = slot;
  place_behind_parent(slot);
  return slot;
}

void PrefixTree::place_behind_parent(Slot slot) noexcept {
  order_.splice(std::next(at(at(slot).parent).place), order_, at(slot).place);
}

void PrefixTree::detach(Slot slot) noexcept {
  Node& node = at(slot);
  if (node.parent == no_slot) return;
  Slot* link = &at(node.parent).first_child;
  while (*link != slot) link = &at(*link).next_sibling;
  *link = node.next_sibling;
  node.parent = no_slot;
}

}  // namespace llmcore::scorer
