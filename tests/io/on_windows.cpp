// What is special to files on Windows.

#include <cerrno>
#include <cstdlib>

#include "io/system/file.hpp"
#include "io/system/path.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"

namespace llmcore::test {
namespace {

TEST(Windows, DrivesAndBackslashesLeadOutOfAFolder) {
  for (const char* path : {R"(..\a)", R"(a\..\..\b)", R"(a/..\../b)", R"(\a)", "C:a", R"(C:\a)", "C:/a",
                           R"(\\server\share\a)", R"(\\?\C:\a)", R"(\\.\NUL)"})
    EXPECT_FALSE(stays_inside(path)) << path;
  EXPECT_TRUE(stays_inside(R"(a\..\模型\b)"));
}

TEST(Windows, AnErrorHasTheSystemsWordsAndAnErrno) {
  const TemporaryFolder folder;
  const Error error = guarded("", [&] { return InputFile(folder.path("no/file")); }).error();
  EXPECT_EQ(error.system_error, ENOENT);
  // The words depend on the user's language, but only the system tells a missing folder from a missing file.
  EXPECT_NE(os::reason_for(os::status_of(folder.path("no/file")).error),
            os::reason_for(os::status_of(folder.path("file")).error));
  EXPECT_TRUE(error.message.ends_with(": " + os::reason_for(os::status_of(folder.path("no/file")).error)));
  EXPECT_EQ(error.message.find_first_of("\r\n"), std::string::npos);
}

TEST(Windows, APathMustBeUtf8) {
  EXPECT_EQ(guarded("", [] { return InputFile("caf\xE9"); }).error().system_error, EILSEQ);
}

TEST(Windows, TheEnvironmentIsUtf8) {
  ASSERT_EQ(_wputenv(L"LLMCORE_TEST_VARIABLE=模型😀"), 0);
  EXPECT_EQ(os::environment_variable("LLMCORE_TEST_VARIABLE"), "模型😀");
  EXPECT_EQ(os::environment_variable("LLMCORE_TEST_ABSENT"), std::nullopt);
}

}  // namespace
}  // namespace llmcore::test
