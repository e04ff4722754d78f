#include "texts.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "io/system/file.hpp"
#include "support/files.hpp"
#include "support/synthetic_text.hpp"

namespace llmcore::bench {
namespace {

constexpr std::size_t test_tokens_per_kind = 15'000;

void append_stream(const std::string& path, std::size_t most, std::vector<std::int32_t>& tokens) {
  auto ids = test::values_in<std::uint16_t>(read_file(path, std::uint64_t{1} << 30));
  ids.resize(std::min(ids.size(), most));
  tokens.insert(tokens.end(), ids.begin(), ids.end());
}

Texts load_texts() {
  const char* data = std::getenv("LLMCORE_DATA");
  if (!data) {
    std::fputs("LLMCORE_DATA is not set, so the text is synthetic.\n", stderr);
    return {test::synthetic_text(3'000'000, Texts::vocab_size, 1),
            test::synthetic_text(3 * test_tokens_per_kind, Texts::vocab_size, 2)};
  }
  const std::string stem = std::string(data) + "/draft/corpus/gpt2.";
  Texts result;
  append_stream(stem + "train.u16", SIZE_MAX, result.train);
  for (const char* kind : {"chat", "prose", "code"}) {
    append_stream(stem + "test-" + kind + ".u16", test_tokens_per_kind, result.test);
    result.test.back() = Texts::separator;
  }
  return result;
}

}  // namespace

const Texts& texts() {
  static const Texts loaded = load_texts();
  return loaded;
}

}  // namespace llmcore::bench
