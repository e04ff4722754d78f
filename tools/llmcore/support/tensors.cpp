#include "support/tensors.hpp"

#include "base/error.hpp"
#include "io/system/path.hpp"
#include "llmcore/io/layout_file.hpp"
#include "support/options.hpp"

namespace llmcore::cli {

Format load_format(const std::string& name_or_path) {
  const Result<Format> named = Format::from_name(trimmed(name_or_path));
  const bool is_path = name_or_path == "-" || name_or_path.find_first_of("/.") != std::string::npos ||
                       path_exists(name_or_path);
  return take(named || !is_path ? named : layout_from_file(name_or_path));
}

Format format_option_of(const Arguments& arguments) {
  const std::string format = arguments.required("--format");
  if (format == "-" && (arguments.operands()[0] == "-" || arguments.text("--input") == "-"))
    wrong_usage("--format and another input cannot both be standard input");
  return load_format(format);
}

std::string shape_text(std::span<const std::uint64_t> shape) {
  std::vector<std::string> extents;
  for (const std::uint64_t extent : shape) extents.push_back(formatted("{}", extent));
  return extents.empty() ? "scalar" : joined(extents, "x");
}

TensorFile open_tensor_file(const Arguments& arguments) {
  const std::string& path = arguments.operands()[0];
  if (!arguments.has("--format") && !arguments.has("--shape") && !arguments.has("--offset"))
    return take(TensorFile::open(path));
  if (!arguments.has("--format") || !arguments.has("--shape"))
    wrong_usage("a raw file needs --format and --shape");
  if (arguments.operands().size() > 1) wrong_usage("a raw file has no tensor names");

  const std::string shape = arguments.required("--shape");
  const std::size_t cross = shape.find_first_of("xX");
  const auto rows = parse_unsigned(shape.substr(0, cross));
  const auto columns = cross == std::string::npos ? std::nullopt : parse_unsigned(shape.substr(cross + 1));
  if (!rows || !columns)
    wrong_usage("--shape: expected ROWSxCOLS, such as 4096x11008, got {}", quoted(shape));
  const auto offset = arguments.integer("--offset");
  return take(TensorFile::open_raw(path, format_option_of(arguments), *rows, *columns, offset));
}

const StoredTensor* chosen_tensor(const Arguments& arguments, const TensorFile& file) {
  if (arguments.has("--shape")) return &file.tensors().front();
  return arguments.operands().size() > 1 ? take(file.tensor(arguments.operands()[1])) : nullptr;
}

std::vector<std::string> input_paths(const Arguments& arguments, const TensorFile& file) {
  std::vector<std::string> paths = file.paths();
  if (const auto format = arguments.text("--format"); format && !Format::from_name(trimmed(*format)))
    paths.push_back(*format);
  return paths;
}

}  // namespace llmcore::cli
