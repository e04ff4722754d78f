#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "metal/stand_in/msl/kernel_interface.hpp"

namespace stand_in {

/// A parameter's `[[name]]` or `[[name(index)]]`.
struct Attribute {
  std::string name{};
  unsigned index = 0;

  bool operator==(const Attribute&) const = default;
};

/// The kernel `main0` of a library, loaded for the rest of the program's life.
struct Kernel {
  KernelEntry entry{};
  std::vector<Attribute> parameters{};
};

/// Compiles MSL with the C++ compiler and AddressSanitizer, or else leaves the compiler's `messages`.
/// The results are kept in the build folder.
std::optional<Kernel> compile(const std::string& source, std::string& messages);

}  // namespace stand_in
