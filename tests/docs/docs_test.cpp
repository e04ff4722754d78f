#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_under(std::string_view folder, std::string_view extension) {
  std::vector<std::string> paths;
  for (const auto& entry : fs::recursive_directory_iterator(source_path(folder))) {
    if (entry.path().extension() == extension) paths.push_back(entry.path().generic_string());
  }
  return paths;
}

std::vector<std::string> pages() {
  std::vector<std::string> paths = files_under("docs", ".md");
  paths.push_back(source_path("README.md"));
  return paths;
}

/// Each piece of `text` between `open` and the next `close`.
std::vector<std::string> between(const std::string& text, std::string_view open, std::string_view close) {
  std::vector<std::string> pieces;
  for (std::size_t at = text.find(open); at != std::string::npos; at = text.find(open, at)) {
    at += open.size();
    pieces.push_back(text.substr(at, text.find(close, at) - at));
  }
  return pieces;
}

std::string without_space(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  return text;
}

TEST(Docs, EveryExampleInCOrCppIsCodeThatTheTestsCompile) {
  for (const std::string language : {"c", "cpp"}) {
    std::string compiled;
    for (const std::string& path : files_under("tests", "." + language))
      compiled += without_space(contents_of(path));
    std::size_t examples = 0;
    for (const std::string& page : pages()) {
      for (const std::string& example : between(contents_of(page), "```" + language + "\n", "```")) {
        EXPECT_NE(compiled.find(without_space(example)), std::string::npos) << page << ":\n" << example;
        ++examples;
      }
    }
    EXPECT_GT(examples, 0U) << language;
  }
}

/// Whether a heading of `page` has this anchor: its words in lower case, joined by hyphens.
bool has_anchor(const std::string& page, const std::string& anchor) {
  for (const std::string& heading : between(contents_of(page), "## ", "\n")) {
    std::string own;
    for (const unsigned char c : heading) {
      if (c == ' ' || c == '-') own += '-';
      if (std::isalnum(c) != 0) own += static_cast<char>(std::tolower(c));
    }
    if (own == anchor) return true;
  }
  return false;
}

TEST(Docs, EveryLinkLeadsToAFileAndItsHeading) {
  for (const std::string& page : pages()) {
    std::string prose = contents_of(page);
    for (const std::string& code : between(prose, "```cpp\n", "```"))
      prose.erase(prose.find(code), code.size());
    for (const std::string& link : between(prose, "](", ")")) {
      if (link.starts_with("http")) continue;
      const std::size_t mark = link.find('#');
      const fs::path target =
          mark == 0 ? fs::path(page) : fs::path(page).parent_path() / link.substr(0, mark);
      EXPECT_TRUE(fs::exists(target) &&
                  (mark == std::string::npos || has_anchor(target.string(), link.substr(mark + 1))))
          << page << ": " << link;
    }
  }
}

TEST(Headers, TheUmbrellaReachesEveryPublicHeader) {
  std::vector<std::string> reached{"llmcore.hpp"};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const std::string text = contents_of(source_path(formatted("include/llmcore/{}", reached[i])));
    for (const std::string& name : between(text, "#include \"llmcore/", "\"")) {
      if (std::find(reached.begin(), reached.end(), name) == reached.end()) reached.push_back(name);
    }
  }
  EXPECT_EQ(reached.size(), files_under("include", ".hpp").size()) << joined(reached);
}

}  // namespace
}  // namespace llmcore::test
