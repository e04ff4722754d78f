#include "llmcore/engram/hasher.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cpu/ops/engram.hpp"
#include "cpu/simd/dispatch.hpp"
#include "engram/backend_name.hpp"

namespace llmcore {
namespace {

using cpu::EngramHeads;

/// True of every published model.
bool suits_kernel(std::uint32_t modulus) {
  return modulus >= EngramHeads::least_modulus && modulus <= EngramHeads::most_modulus;
}

class VectorPlan : public detail::EngramPlan {
 public:
  VectorPlan(const EngramLayout& source, cpu::Isa isa)
      : EngramPlan(source), kernels_(cpu::kernels<cpu::EngramKernels>(isa)) {
    for (std::size_t layer = 0; layer < layout.layers; ++layer) {
      add_layer(layout.moduli.subspan(layer * layout.columns(), layout.columns()));
    }
    constants_ = {layout.layers, layout.max_order, layout.heads, multipliers.data(), groups_.data()};
    kernel = [](const EngramPlan& plan, const std::uint32_t* ids, std::size_t tokens,
                std::uint32_t* row_ids) {
      const auto& self = static_cast<const VectorPlan&>(plan);
      self.kernels_.hash(self.constants_, ids, tokens, row_ids);
    };
  }

 private:
  void add_layer(std::span<const std::uint32_t> layer_moduli) {
    std::uint32_t first_row = 0;
    for (std::size_t column = 0; column < layer_moduli.size(); ++column) {
      const std::size_t lane = column % layout.heads % EngramHeads::capacity;
      EngramHeads& group = lane == 0 ? groups_.emplace_back() : groups_.back();
      const std::uint32_t modulus = layer_moduli[column];
      group.reciprocal[lane % 2][lane / 2] = 1.0 / modulus;
      group.modulus[lane] = modulus;
      group.first_row[lane] = first_row;
      first_row += modulus;
    }
  }

  const cpu::EngramKernels& kernels_;
  std::vector<EngramHeads> groups_;
  cpu::EngramHashConstants constants_;
};

}  // namespace

Result<EngramHasher> EngramHasher::create(const EngramLayout& layout, std::string_view backend) {
  return guarded({}, [&] {
    const cpu::Isa isa = engram::isa_of_backend(backend);
    if (!std::all_of(layout.moduli.begin(), layout.moduli.end(), suits_kernel))
      return take(create_header_only(layout));
    take(validate(layout));
    return EngramHasher(std::make_shared<VectorPlan>(layout, isa));
  });
}

}  // namespace llmcore
