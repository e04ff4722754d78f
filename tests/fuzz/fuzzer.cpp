// libFuzzer's entry points. Usage: fuzzer --target=NAME CORPUS_FOLDER [libFuzzer's flags]

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "targets.hpp"

namespace {
const llmcore::test::FuzzTarget* target = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const auto& candidate : llmcore::test::fuzz_targets()) {
    if (*argc > 2 && (*argv)[1] == llmcore::formatted("--target={}", candidate.name)) target = &candidate;
  }
  if (!target) {
    std::fputs("usage: fuzzer --target=NAME CORPUS_FOLDER\n", stderr);
    std::exit(2);
  }
  const std::filesystem::path corpus = (*argv)[2];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : target->seeds()) {
    std::ofstream(corpus / llmcore::formatted("seed-{}", number++), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target->run(std::as_bytes(std::span(data, size)));
  return 0;
}
