#include "cpu/device.hpp"

#include "base/error.hpp"

namespace llmcore::cpu {

std::shared_ptr<compute::Device> open_device(Isa isa, std::shared_ptr<Executor>) {
  fail(ErrorCode::unsupported, "this build has no device for {}", name_of(isa));
}

}  // namespace llmcore::cpu
