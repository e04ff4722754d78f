#include "scorer/prefix_tree.hpp"

#include <algorithm>
#include <iterator>

namespace llmcore::scorer {

PrefixTree::PrefixTree() : nodes_(1) { at(root()).place = order_.insert(order_.end(), root()); }

void PrefixTree::grow(std::size_t capacity) {
  // The lowest slot is handed out first, so that a sequence lies in order and a lightly used cache touches
  // little of its memory. So the new slots go before those that are still free.
  auto next = order_.end();
  while (*std::prev(next) != root() && at(*std::prev(next)).parent == no_slot) --next;
  nodes_.reserve(capacity + 1);
  while (this->capacity() < capacity) {
    next = order_.insert(next, static_cast<Slot>(this->capacity()));
    nodes_.push_back({.place = next});
  }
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
