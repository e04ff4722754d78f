#include "support/options.hpp"

#include <utility>

#include "base/error.hpp"
#include "io/system/path.hpp"
#include "llmcore/backend/backend.hpp"
#include "support/console.hpp"
#include "support/process.hpp"

namespace llmcore::cli {
namespace {

/// Empty if the user has no cache folder.
std::string pipeline_cache_path(std::string_view backend) {
  const std::optional<std::string> folder = cache_folder();
  return folder ? path_in(path_in(*folder, "llmcore"), as_file_name(backend) + ".pipelines") : "";
}

}  // namespace

std::shared_ptr<Executor> make_executor(const Arguments& arguments) {
  return take(make_thread_pool(arguments.integer("--threads", 1, max_pool_threads).value_or(0)));
}

Backend open_backend(const Arguments& arguments) {
  const std::string name(trimmed(arguments.text("--backend").value_or("cpu")));
  return take(Backend::open(name, {make_executor(arguments), pipeline_cache_path(name)}));
}

Precision precision_of(const Arguments& arguments) {
  return arguments
      .choice<Precision>("--precision",
                         {{"exact", Precision::exact}, {"high", Precision::high}, {"fast", Precision::fast}})
      .value_or(Precision::high);
}

std::optional<std::string> output_path(const Arguments& arguments, const std::vector<std::string>& inputs) {
  auto output = arguments.text("-o");
  if (!output || *output == "-") return output;
  for (const std::string& input : inputs) {
    if (is_same_file(*output, input == "-" ? "/dev/stdin" : input) && !is_same_file(*output, "/dev/null")) {
      fail(ErrorCode::invalid_argument, "the output {} would replace the input {}", quoted(*output),
           quoted(input));
    }
  }
  return output;
}

bool output_is_standard(const Arguments& arguments) {
  const auto output = arguments.text("-o");
  return output && (*output == "-" || is_same_file(*output, "/dev/stdout"));
}

void report(const Arguments& arguments, std::string_view line) {
  (output_is_standard(arguments) ? note : print)(line);
}

std::function<void()> before_commit(std::function<void()> print_results) {
  return [print_results = std::move(print_results)] {
    print_results();
    flush_output();
  };
}

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         equal_ignoring_case(path.substr(path.size() - extension.size()), extension);
}

}  // namespace llmcore::cli
