#pragma once

// ggml behind an interface. Each build of it is a module of its own, so that several fit in one program and
// the benchmarks build without any. Failures throw `std::runtime_error`.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace llmcore::bench {

struct GgmlProductSetup {
  std::uint32_t type = 0;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::span<const std::byte> weights{};
  /// One or more vectors.
  std::span<const float> input{};
  /// Runs rotate through this many copies of the weights.
  std::size_t copies = 1;
  /// How many products, each on the next copy, one run computes as one graph.
  std::size_t products_per_run = 1;
  int threads = 1;
  /// Has the CPU backend repack the weights.
  bool repack = false;
  /// Runs on the first GPU in place of the CPU.
  bool gpu = false;
  /// Each product reads the output of the one before, except every `chain_length`th, which reads `input`.
  std::size_t chain_length = 1;
};

class GgmlProduct {
 public:
  virtual ~GgmlProduct() = default;

  /// Rounds the input, multiplies, and waits.
  virtual void run() = 0;
  virtual std::vector<float> output() const = 0;
  /// Takes another batch, and keeps the weights.
  virtual void set_input(std::span<const float> input) = 0;
};

class GgmlMultiplier {
 public:
  virtual ~GgmlMultiplier() = default;

  /// Null if the device cannot multiply the type, or is asked to repack it and cannot.
  virtual std::unique_ptr<GgmlProduct> make_product(const GgmlProductSetup& setup) const = 0;
};

class Ggml : public GgmlMultiplier {
 public:
  virtual std::string version() const = 0;

  using Decoder = void (*)(const void* blocks, float* values, std::int64_t count);
  /// Null if ggml cannot decode the type.
  virtual Decoder decoder(std::uint32_t type) const = 0;

  /// With ggml's own quantizer. There is an importance for each column or none, and then types that need
  /// them get uniform ones.
  virtual std::vector<std::byte> quantize(std::uint32_t type, std::span<const float> values,
                                          std::size_t columns,
                                          std::span<const float> importances = {}) const = 0;
};

}  // namespace llmcore::bench

/// A module exports one of these.
extern "C" [[gnu::visibility("default")]] const llmcore::bench::Ggml* llmcore_ggml_adapter();
extern "C" [[gnu::visibility("default")]] const llmcore::bench::GgmlMultiplier* llmcore_ik_adapter();
