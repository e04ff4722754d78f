#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "io/system/output_file.hpp"
#include "llmcore/io/safetensors.hpp"

namespace llmcore::cli {

/// Streams a safetensors file: the header at once, then the tensors' bytes in pieces of any size.
class SafetensorsWriter {
 public:
  /// Uses each tensor's name, dtype, shape and size. Their bytes are to come in this order.
  SafetensorsWriter(const std::string& path, std::span<const SafetensorsTensor> tensors,
                    std::span<const SafetensorsFile::Entry> metadata = {});

  void write(std::span<const std::byte> bytes);

  /// As `OutputFile::commit`. Fails unless exactly the announced bytes were written.
  void commit(const std::function<void()>& last_step = {});

 private:
  OutputFile file_;
  std::uint64_t announced_ = 0;
  std::uint64_t written_ = 0;
};

}  // namespace llmcore::cli
