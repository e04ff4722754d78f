#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore {

/// Reads one code of a layout from many blocks, a byte for each item. The planes are analysed once, so that
/// most items move eight at a time.
class CodeReader {
 public:
  CodeReader() = default;
  /// `flip` is XORed into each code.
  CodeReader(const Code& code, std::size_t items, std::size_t block_bytes, std::uint8_t flip);

  /// Writes `items` bytes for each block.
  void read(const std::byte* stored, std::size_t blocks, std::uint8_t* codes) const;

 private:
  /// Up to eight consecutive items of one plane.
  struct Octet {
    enum class Kind {
      bytes,      ///< The same bits of eight consecutive bytes.
      halves,     ///< Likewise, but from two runs of four bytes.
      adjacent,   ///< One unbroken run of bits.
      scattered,  ///< Anything else.
    };
    Kind kind = Kind::scattered;
    std::uint32_t first_item = 0;
    std::uint32_t count = 0;
    std::uint32_t bits = 0;
    std::array<std::uint32_t, 8> addresses{};
  };

  std::vector<Octet> octets_of(const Plane& plane) const;

  template <class Put>
  void read_plane(const std::vector<Octet>& plane, const std::byte* stored, std::size_t blocks,
                  std::uint8_t* codes, Put put) const;

  std::size_t items_ = 0;
  std::size_t block_bytes_ = 0;
  std::uint8_t flip_ = 0;
  std::vector<Octet> low_;
  std::vector<Octet> high_;
};

}  // namespace llmcore
