#pragma once

// The options that name a format, a file of tensors and a tensor in it.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "llmcore/io/tensor_file.hpp"
#include "support/command.hpp"

namespace llmcore::cli {

/// A named format, or the layout in a file.
Format load_format(const std::string& name_or_path);

/// The one that `--format` gives for the file that is the first operand.
Format format_option_of(const Arguments& arguments);

/// Such as "4096x11008", outermost first.
std::string shape_text(std::span<const std::uint64_t> shape);

inline constexpr Option raw_format_option{"--format", "FORMAT",
                                          "The format of a raw file: a name or a layout file"};
inline constexpr Option shape_option{"--shape", "ROWSxCOLS", "The shape of a raw file's matrix"};
inline constexpr Option offset_option{"--offset", "BYTES", "Where the matrix starts in a raw file"};

/// The first operand, which is raw if those three options say so.
TensorFile open_tensor_file(const Arguments& arguments);

/// The tensor that the second operand names, or the one in a raw file. Null if there is neither.
/// Fails if it cannot be decoded.
const StoredTensor* chosen_tensor(const Arguments& arguments, const TensorFile& file);

/// The files that `-o` must not replace: those of `file`, and the layout file of `--format`.
std::vector<std::string> input_paths(const Arguments& arguments, const TensorFile& file);

}  // namespace llmcore::cli
