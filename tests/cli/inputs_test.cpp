#include <algorithm>

#include "io/system/path.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

/// Commands run beside a folder of an awkward name, and `blocks.gguf`.
class Inputs : public testing::Test {
 protected:
  Inputs() {
    link_or_copy(fixture_path("quant/blocks.gguf"), folder.path("blocks.gguf"));
    create_folders(folder.path(place));
    link_or_copy(fixture_path("scorer/tiny-gpt2/model.safetensors"),
                 folder.path(place + "/model.safetensors"));
  }

  /// In `command`, `"$D"` is the awkward folder, and `"$F"` the file `name` in it.
  CliRun run(std::string_view command, std::string_view name, std::string_view contents) const {
    const std::string file = formatted("{}/{}", place, name);
    folder.write(file, contents);
    std::string line(command);
    if (const std::size_t at = line.find("$F"); at != line.npos) line.replace(at, 2, file);
    if (const std::size_t at = line.find("$D"); at != line.npos) line.replace(at, 2, place);
    return run_cli_in(folder.path(), line);
  }

  static std::string replaced(std::string_view text, char from, std::string_view to) {
    std::string result;
    for (const char c : text) result += c == from ? to : std::string_view(&c, 1);
    return result;
  }

  static std::string utf16(std::u16string_view text, bool big_endian) {
    std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
    for (const char16_t unit : text) {
      for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
        bytes += static_cast<char>(unit >> shift);
    }
    return bytes;
  }

  static bool has_control_characters(const CliRun& run) {
    const std::string all = run.out + run.err;
    return all.find_first_of("\x1b\a\r\x7f") != std::string::npos ||
           all.find("\xC2\x9B") != std::string::npos;
  }

  const TemporaryFolder folder;
  const std::string place = "my 模型 é";
};

TEST_F(Inputs, TextGivesTheSameResultHoweverItWasSaved) {
  const std::array<std::string, 3> cases[] = {
      {R"(hash --tokens "$F")", "ids", "1, 2\n3\n"},
      {R"(draft build "$F" --vocab 9 -o -)", "ids", "1 2\n1 2\n1 2\n"},
      {R"(draft eval "$F" --separator 0)", "ids", "1 2 3 1 2 3\n0\n"},
      {R"(draft next --batch "$F")", "batch", "{\"history\": [1, 2, 1, 2, 1]}\n{\"history\": []}\n"},
      {R"(score --batch "$F")", "batch", "{\"texts\": [\"a\"]}\n{\"texts\": [\"b\"]}\n"},
      {R"(layout "$F")", "layout", contents_of(fixture_path("quant/nf4.json"))},
      {R"(hash 1 --layout "$F")", "layout", contents_of(fixture_path("engram/tiny.json"))},
      {R"(convert "$D" -o -)", "config.json", contents_of(fixture_path("scorer/tiny-gpt2/config.json"))},
  };
  for (const auto& [command, name, text] : cases) {
    const CliRun plain = run(command, name, text);
    ASSERT_EQ(plain.status, 0) << plain.err;
    const std::string untidy = replaced("\n" + text + "\n", '\n', " \t\r\n\r\n  ");
    const std::u16string wide(untidy.begin(), untidy.end());
    for (const std::string& saved :
         {untidy, "\xEF\xBB\xBF" + untidy, utf16(wide, false), utf16(wide, true)}) {
      const CliRun other = run(command, name, saved);
      EXPECT_TRUE(other.status == 0 && other.out == plain.out) << command << other.err;
    }
  }
  EXPECT_EQ(run_cli({"hash",
                     "\xEF\xBB\xBF"
                     "1 2\r",
                     "--backend", " cpu\r"})
                .out,
            run_cli({"hash", "1", "2"}).out);
}

TEST_F(Inputs, Utf16MayBeCutInsideACharacter) {
  const std::string expected = run(R"(score --batch "$F")", "batch", R"({"texts": ["😀😀"]})").out;
  // A read takes 65,536 bytes, which ends within one of the pairs or between them.
  for (const std::size_t spaces : {32753, 32754, 32755}) {
    const std::u16string text = std::u16string(spaces, u' ') + uR"({"texts": ["😀😀"]})";
    for (const bool big_endian : {false, true})
      EXPECT_EQ(run(R"(score --batch "$F")", "batch", utf16(text, big_endian)).out, expected);
  }
  EXPECT_TRUE(
      is_refused(run(R"(score --batch "$F")", "batch", "\xFF\xFE{"), 1, "batch: the UTF-16 text ends"));
}

TEST_F(Inputs, AFailedDownloadIsCalledWhatItIs) {
  const std::pair<std::string_view, std::string_view> loaders[] = {
      {R"(info "$F")", "m"},
      {R"(dequant "$F")", "m"},
      {R"(dequant "$F" --format f32 --shape 1x1 --offset 0)", "m"},
      {R"(layout "$F")", "m"},
      {R"(hash 1 --model "$F")", "m"},
      {R"(hash 1 --layout "$F")", "m"},
      {R"(hash --tokens "$F")", "m"},
      {R"(hash --tokens "$F")", "m.npy"},
      {R"(draft build "$F" --vocab 65535 -o out)", "m.u16"},
      {R"(draft next 1 --table "$F")", "m"},
      {R"(score a --model "$F")", "m"},
      {R"(score a --model - < "$F")", "m"},
      {R"(matmul blocks.gguf f32 --input "$F")", "m"},
      {R"(matmul blocks.gguf f32 --input "$F")", "m.npy"},
      {R"(convert "$D" -o out)", "config.json"},
  };
  for (const auto& [command, name] : loaders) {
    EXPECT_TRUE(
        is_refused(run(command, name, "version https://git-lfs.github.com/spec/v1\noid \n"), 1, "Git LFS"))
        << command << name;
    EXPECT_TRUE(is_refused(run(command, name, "\n\n<!DOCTYPE html>\n<html>"), 1, "HTML")) << command << name;
  }
}

TEST_F(Inputs, ControlCharactersNeverReachTheTerminal) {
  const std::string odd = "a\x1b[2J\a\r\x7f\xC2\x9B";
  const std::string json = json_text(odd);
  const std::string gguf = GgufBuilder()
                               .key(odd, odd)
                               .key("list", std::vector{odd})
                               .key("general.architecture", odd)
                               .key(odd + ".engram.pad_id", 1)
                               .tensor(odd, {64, 1}, 0, std::string(256, '\0'))
                               .tensor(odd + "?", {64, 1}, 999, "?")
                               .bytes();
  const std::string header = formatted(
      R"({{"__metadata__":{{{0}:{0}}},{0}:{{"dtype":{0},"shape":[],"data_offsets":[0,0]}}}})", json);
  const std::string safetensors = raw_bytes<std::uint64_t>({header.size()}) + header;
  std::string layout = contents_of(fixture_path("quant/nf4.json"));
  layout.replace(layout.find(R"("nf4")"), 5, json);
  const std::string line = formatted(R"({{"texts": [{0}], "history": {0}, {0}: 1}})", json);

  // Windows allows only some of them in a name.
  const std::string name = on_windows ? "a\x7f\xC2\x9B" : odd;
  for (const std::string& contents : {gguf, safetensors, layout, line, odd}) {
    for (const std::string_view command :
         {R"(info "$F")", R"(dequant "$F")", R"(dequant "$F" absent)", R"(quantize "$F" --format q4_0)",
          R"(layout "$F")", R"(hash --model "$F" 1)", R"(hash --tokens "$F")", R"(score --batch "$F")",
          R"(score --model "$F" a)", R"(draft next --batch "$F")",
          R"(draft build /dev/null --vocab 9 -o "$F")"}) {
      for (const std::string_view option : {"", " --json"})
        EXPECT_FALSE(has_control_characters(run(formatted("{}{}", command, option), name, contents)))
            << command << option;
    }
  }
  EXPECT_FALSE(has_control_characters(run(R"(layout "$F" --emit glsl)", name, layout)));
}

}  // namespace
}  // namespace llmcore::test
