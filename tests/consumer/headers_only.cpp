// The parts that work without linking. Usage: headers_only TABLE.bin

#include <array>
#include <fstream>
#include <iterator>
#include <llmcore/llmcore.hpp>
#include <vector>

#include "must.hpp"

int main(int argc, char** argv) {
  require(argc == 2, "usage: headers_only TABLE.bin");

  // A scale of 2, then the codes 9 and 3 in one byte.
  const std::array<std::uint8_t, 18> block{0x00, 0x40, 0x39};
  std::array<float, 32> values{};
  must(llmcore::decode({llmcore::layouts::q4_0, 1, 32, std::as_bytes(std::span(block))}, values));
  require(values[0] == 2 && values[16] == -10 && values[1] == -16, "the walker is wrong");

  const auto hasher = must(llmcore::EngramHasher::create_header_only(llmcore::deepseek_v41_engram));
  llmcore::EngramHistory history;
  std::array<std::uint32_t, 48> ids{};
  must(hasher.hash(history, std::array<std::int32_t, 1>{0}, ids));
  require(ids[0] == 5702652 && ids[47] == 372375971, "the hash is wrong");

  std::ifstream file(argv[1], std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  const auto table = must(llmcore::EmberView::from_bytes(std::as_bytes(std::span(bytes))));
  std::array<std::int32_t, 8> draft{};
  require(must(table.draft(std::array<std::int32_t, 1>{40794}, draft, 0)) == 1 && draft[0] == 2002,
          "the draft is wrong");
}
