#include "engram/backend_name.hpp"

#include <string>

#include "base/error.hpp"

namespace llmcore::engram {

cpu::Isa isa_of_backend(std::string_view backend) {
  std::string choices = "cpu";
  if (equal_ignoring_case(backend, choices)) return cpu::best_isa();
  for (const cpu::Isa isa : cpu::supported_isas()) {
    const std::string name = formatted("cpu:{}", cpu::name_of(isa));
    if (equal_ignoring_case(backend, name)) return isa;
    choices.append(", ").append(name);
  }
  fail(ErrorCode::not_found, "no backend {} for Engram; the choices are {}", quoted(backend), choices);
}

}  // namespace llmcore::engram
