#include "matrix_choice.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "support/process.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

constexpr const char* norms_and_routers[] = {"*norm",
                                             "*norm[._0-9]*",
                                             "*ffn_gate_inp*",
                                             "*router*",
                                             "*mlp.gate.weight",
                                             "*moe.gate.weight",
                                             "*expert_gate.weight"};

/// They accompany a matrix, above all one that is quantized already.
constexpr const char* companions[] = {"*[._]bias",   "*.biases",  "*[._]scale", "*[._]scales",
                                      "*_scale_inv", "*_scale_2", "*.zeros",    "*_zero_point"};

/// llama.cpp adds, convolves or multiplies by these element by element, which it does only with floats.
constexpr const char* used_as_floats[] = {"*conv[12]d*",
                                          "*[._]conv.weight",
                                          "*[._]conv_*",
                                          "*pos_embd*",
                                          "*position_embd*",
                                          "token_types.weight",
                                          "*patch_embd*",
                                          "*.rel_pos*",
                                          "*attn_rel_b*",
                                          "*time_mix_first*",
                                          "*time_mix_[agvw][0-2].weight",
                                          "*time_mix_decay_w*",
                                          "*_lerp*",
                                          "*altup*",
                                          "*laurel*",
                                          "*engram_gate*",
                                          "*hc_*",
                                          "*.codebook*"};

bool matches_any(std::span<const char* const> globs, const std::string& name) {
  return std::any_of(globs.begin(), globs.end(), [&](const char* glob) { return matches_glob(glob, name); });
}

/// Empty for a matrix of weights.
std::string_view reason_to_keep(const TensorFile& file, const StoredTensor& tensor) {
  const std::string& name = tensor.name;
  if (!tensor.format) return "they cannot be decoded";
  if (tensor.rows == 0 || tensor.columns == 0) return "they are empty";
  if (const NumberLayout* number = tensor.format->number(); number && number->is_integer())
    return "they hold integers or booleans";
  if (matches_any(norms_and_routers, name)) return "they are norms or routers";
  if (matches_any(companions, name)) return "they are biases or scales";
  const bool is_odd_part_of_layer =
      name.starts_with("blk.") && (tensor.rows == 1 || !name.ends_with("weight"));
  if (file.gguf() && (is_odd_part_of_layer || matches_any(used_as_floats, name)))
    return "llama.cpp needs them as floats";
  return "";
}

double bits_of(const Format& format) {
  return 8.0 * static_cast<double>(format.block_bytes()) / static_cast<double>(format.block_elements());
}

}  // namespace

std::string count_with_example(std::span<const StoredTensor* const> tensors) {
  return formatted("{}, such as {} ({}){}{}", tensors.size(), quoted(tensors[0]->name),
                   shape_text(tensors[0]->shape), tensors[0]->problem.empty() ? "" : ", which ",
                   tensors[0]->problem);
}

MatrixChoice choose_matrices(const TensorFile& file, std::span<const std::string> skip) {
  MatrixChoice choice;
  std::map<std::string_view, std::vector<const StoredTensor*>> by_reason;
  for (const StoredTensor& tensor : file.tensors()) {
    if (tensor.shape.size() < 2) continue;
    const bool skipped = std::any_of(skip.begin(), skip.end(), [&](const std::string& glob) {
      return matches_glob(glob.c_str(), tensor.name);
    });
    const std::string_view reason = skipped ? "--skip matches them" : reason_to_keep(file, tensor);
    (reason.empty() ? choice.weights : choice.kept).push_back(&tensor);
    if (!reason.empty()) by_reason[reason].push_back(&tensor);
  }
  for (const auto& [reason, tensors] : by_reason)
    choice.notes.push_back(
        formatted("matrices left out because {}: {}", reason, count_with_example(tensors)));
  for (const std::string& glob : skip) {
    const auto is_matched = [&](const StoredTensor& tensor) {
      return matches_glob(glob.c_str(), tensor.name);
    };
    if (std::none_of(file.tensors().begin(), file.tensors().end(), is_matched))
      choice.notes.push_back(formatted("--skip {} matches the whole name of no tensor", quoted(glob)));
  }
  if (choice.weights.empty()) {
    fail(ErrorCode::invalid_data, "{}: there is no matrix of weights{}{}", printable(file.name()),
         choice.notes.empty() ? "" : "; ", joined(choice.notes, "; "));
  }
  return choice;
}

Format substitute_for(const StoredTensor& tensor, const Format& format,
                      const std::optional<Format>& fallback) {
  if (fallback && fits(tensor, *fallback)) return *fallback;
  const double bits = std::max(bits_of(format), fallback ? bits_of(*fallback) : 0);
  // Q4_0 and Q4_1 are left out: each is coarser than a format of fewer or as many bits.
  for (const char* name :
       {"iq4_nl", "q5_0", "q5_1", "q8_0", tensor.format == Format(numbers::bf16) ? "bf16" : "f16"}) {
    const Format nearest = take(Format::from_name(name));
    if (fits(tensor, nearest) && bits_of(nearest) > bits) return nearest;
  }
  return numbers::f32;
}

}  // namespace llmcore::cli
