#include "llmcore/engram/hasher.hpp"

#include "base/error.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/engram_kernels.hpp"
#include "engram/backend_name.hpp"

namespace llmcore {
namespace {

using cpu::EngramHeads;

class VectorPlan : public detail::EngramPlan {
 public:
  VectorPlan(const EngramLayout& source, cpu::Isa isa)
      : EngramPlan(source), kernels_(cpu::kernels<cpu::EngramKernels>(isa)) {
    for (size_t layer = 0; layer < layout.layers; ++layer) {
      add_layer(layout.moduli.subspan(layer * layout.columns(), layout.columns()));
    }
    constants_ = {layout.layers, layout.max_order, layout.heads, multipliers.data(), groups_.data()};
    kernel = [](const EngramPlan& plan, const uint32_t* windows, size_t tokens, uint32_t* row_ids) {
      const auto& self = static_cast<const VectorPlan&>(plan);
      self.kernels_.hash(self.constants_, windows, tokens, row_ids);
    };
  }

 private:
  void add_layer(std::span<const uint32_t> layer_moduli) {
    uint32_t first_row = 0;
    for (size_t column = 0; column < layer_moduli.size(); ++column) {
      const size_t lane = column % layout.heads % EngramHeads::capacity;
      EngramHeads& group = lane == 0 ? groups_.emplace_back() : groups_.back();
      const uint32_t modulus = layer_moduli[column];
      group.modulus[lane] = modulus;
      group.reciprocal[lane] = 1.0 / modulus;
      group.middle_weight[lane] = static_cast<double>((uint64_t{1} << 32) % modulus);
      group.high_weight[lane] = static_cast<double>((uint64_t{1} << 48) % modulus);
      group.first_row[lane] = 0x1p52 + first_row;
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
    // Two doubles at a time are no match for scalar reciprocals.
    if (cpu::vector_bytes_of(isa) <= 16) return take(create_header_only(layout));
    take(layout.validate());
    return EngramHasher(std::make_shared<VectorPlan>(layout, isa));
  });
}

}  // namespace llmcore
