#include "io/gguf/gguf_tensors.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace llmcore {
namespace {

constexpr std::uint32_t fp8_id = 43;

struct ForeignTypes {
  std::string_view owner;
  std::uint32_t first_id;
  /// Of successive numbers, each followed by a space. A dash skips one.
  std::string_view names;
};

constexpr std::string_view ik = "ik_llama.cpp's";
constexpr ForeignTypes foreign_types[] = {
    {"ggml's withdrawn", 4, "Q4_2 Q4_3 "},
    {"ggml's withdrawn", 31, "Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 "},
    {"BitNet's", 36, "I2_S "},
    {"ggml's withdrawn", 37, "IQ4_NL_4_8 IQ4_NL_8_8 "},
    {ik, 133, "Q6_0 IQ1_BN IQ2_BN Q8_K64 IQ2_K IQ3_K IQ4_K IQ5_K IQ6_K - - IQ4_KS IQ2_KS IQ4_KSS "},
    {"PrismML's", 142, "PQ2_0 PTQ1_0 "},
    {ik, 151, "Q8_KV IQ5_KS IQ2_KT IQ3_KT IQ4_KT IQ3_KS IQ2_KL IQ1_KT "},
    {ik, 202, "Q4_0_R8 - - - Q5_0_R4 - Q8_0_R8 - Q2_K_R4 Q3_K_R4 Q4_K_R4 Q5_K_R4 Q6_K_R4 "},
    {ik, 216, "IQ2_XXS_R4 IQ2_XS_R4 IQ3_XXS_R4 IQ1_S_R4 IQ4_NL_R4 IQ3_S_R4 IQ2_S_R4 IQ4_XS_R8 "},
    {ik, 229, "IQ1_M_R4 BF16_R16 - - Q6_0_R4 "},
    {ik, 335, "IQ2_BN_R4 - IQ2_K_R4 IQ3_K_R4 IQ4_K_R4 IQ5_K_R4 - - - IQ4_KS_R4 "},
    {ik, 352, "IQ5_KS_R4 MXFP4_R8 "},
    {ik, 397, "Q8_K_R16 Q8_KV_R8 Q8_K_R8 "},
};

std::string unknown_type(std::uint32_t id) {
  std::string problem = formatted("has the unknown type {}", id);
  for (auto [owner, next_id, names] : foreign_types) {
    for (; !names.empty(); ++next_id, names.remove_prefix(names.find(' ') + 1)) {
      if (next_id == id && names[0] != '-')
        return formatted("{}, which is {} {}", problem, owner, names.substr(0, names.find(' ')));
    }
  }
  return problem;
}

bool is_empty(const GgufTensor& tensor) { return tensor.rows() == 0 || tensor.columns() == 0; }

void spoil(GgufTensor& tensor, std::string problem) {
  if (tensor.problem.empty()) tensor.problem = std::move(problem);
}

/// Type 43 is plain E4M3 in ggml and MXFP8 in a fork. Only the room that a tensor has tells which.
std::optional<Format> fp8_format(const GgufTensor& tensor, std::uint64_t room, std::uint32_t alignment) {
  const Format plain = numbers::e4m3;
  const Format blocks = take(Format::from_name("mxfp8"));
  const auto fills = [&](const Format& format) {
    const std::uint64_t size = *format.matrix_bytes(tensor.rows(), tensor.columns());
    return room == size || room == round_up(size, alignment);
  };
  if (is_empty(tensor) || tensor.columns() % blocks.block_elements() != 0) return plain;
  if (fills(plain) == fills(blocks)) return std::nullopt;
  return fills(plain) ? plain : blocks;
}

class Placer {
 public:
  Placer(GgufHeader& header, std::uint64_t file_size)
      : header_(header), data_size_(file_size - header.data_start) {
    for (const GgufTensor& tensor : header.records) {
      if (!is_empty(tensor) && tensor.offset < data_size_) starts_.emplace_back(tensor.offset, &tensor);
    }
    std::sort(starts_.begin(), starts_.end());
    // One program wrote the file, so a tensor whose room leaves no doubt speaks for the others.
    for (const GgufTensor& tensor : header.records) {
      if (tensor.ggml_id == fp8_id && !usual_fp8_ && !is_empty(tensor) && tensor.columns() % 32 == 0)
        usual_fp8_ = fp8_format(tensor, room_of(tensor), header.alignment);
    }
  }

  void place(GgufTensor& tensor) const {
    const std::uint64_t room = room_of(tensor);
    choose_format(tensor, room);
    tensor.size = tensor.format ? size_of(tensor) : is_empty(tensor) ? 0 : room;
    const GgufTensor* next = next_after(tensor).second;
    if (tensor.offset > data_size_ || (tensor.size > room && !next)) {
      fail(ErrorCode::invalid_data,
           "truncated or corrupt: it needs {} bytes at offset {} of the data, which has {}{}", tensor.size,
           tensor.offset, data_size_,
           room > 0 && !tensor.format->number()
               ? formatted("; if the file is whole, the tensor runs into its end, and perhaps {}",
                           fork_hint(tensor))
               : "");
    }
    if (tensor.size > room) {
      tensor.problem =
          formatted("runs into {}: as {} it needs {} bytes, and they overlap after {}; perhaps {}",
                    quoted(next->name), tensor.format->name(), tensor.size, room, fork_hint(tensor));
      tensor.format.reset();
      tensor.size = room;
    }
    tensor.offset += header_.data_start;
  }

 private:
  using Start = std::pair<std::uint64_t, const GgufTensor*>;

  /// Tensors may share their start, and so their bytes.
  Start next_after(const GgufTensor& tensor) const {
    const auto next = std::partition_point(starts_.begin(), starts_.end(),
                                           [&](const Start& start) { return start.first <= tensor.offset; });
    return next == starts_.end() ? Start{std::max(data_size_, tensor.offset), nullptr} : *next;
  }

  std::uint64_t room_of(const GgufTensor& tensor) const { return next_after(tensor).first - tensor.offset; }

  void choose_format(GgufTensor& tensor, std::uint64_t room) const {
    if (tensor.ggml_id == fp8_id) {
      tensor.format = fp8_format(tensor, room, header_.alignment);
      if (!tensor.format) tensor.format = usual_fp8_;
      if (!tensor.format && room < tensor.rows() * tensor.columns()) tensor.format = numbers::e4m3;
      if (!tensor.format)
        tensor.problem =
            formatted("has type 43, and its room of {} bytes does not tell E4M3 from MXFP8", room);
      return;
    }
    for (const NamedFormat& named : named_formats()) {
      if (named.ggml_id == tensor.ggml_id) tensor.format = named.format;
    }
    if (!tensor.format) tensor.problem = unknown_type(tensor.ggml_id);
  }

  static std::uint64_t size_of(const GgufTensor& tensor) {
    if (const auto size = tensor.format->matrix_bytes(tensor.rows(), tensor.columns())) return *size;
    fail(ErrorCode::invalid_data, "its row length {} is not a multiple of the {} elements in a block of {}",
         tensor.columns(), tensor.format->block_elements(), tensor.format->name());
  }

  static std::string fork_hint(const GgufTensor& tensor) {
    return formatted("a fork of ggml wrote the file, and gives type {} other blocks", tensor.ggml_id);
  }

  const GgufHeader& header_;
  std::uint64_t data_size_;
  std::vector<Start> starts_;
  std::optional<Format> usual_fp8_;
};

void link_scale(GgufTensor& tensor, const GgufTensor& scale) {
  const std::uint64_t count = scale.rows() * scale.columns();
  // Gemma 4's router has a scale for each of its inputs, which is a layer of its own.
  if (count > 1 && count == tensor.columns() && scale.name.ends_with(".ffn_gate_inp.scale")) return;
  const NumberLayout* number = scale.format ? scale.format->number() : nullptr;
  if (number && !number->is_integer() && (count == 1 || count == tensor.experts())) {
    tensor.scale = &scale;
  } else {
    spoil(tensor, formatted("has the scale {}, whose {} values are not one float or one for each expert",
                            quoted(scale.name), count));
  }
}

}  // namespace

void place_gguf_tensors(GgufHeader& header, std::uint64_t file_size) {
  const Placer placer(header, file_size);
  for (GgufTensor& tensor : header.records) naming("tensor", tensor.name, [&] { placer.place(tensor); });
}

void link_gguf_tensors(std::span<GgufTensor> tensors, const NameIndex<GgufTensor>& index,
                       const NameIndex<GgufValue>& keys) {
  constexpr std::string_view weight = ".weight";
  for (GgufTensor& tensor : tensors) {
    if (!tensor.name.ends_with(weight)) continue;
    const GgufTensor* scale =
        index.find(tensor.name.substr(0, tensor.name.size() - weight.size()) + ".scale");
    if (scale) link_scale(tensor, *scale);
  }
  for (const char* key : {"prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"}) {
    const GgufValue* names = keys.find(key);
    if (!names) continue;
    if (names->size() > GgufFile::max_tensors)
      fail(ErrorCode::limit_exceeded, "key {} lists more tensors than a model may have", quoted(key));
    for (const std::string& name : take(names->as<std::vector<std::string>>())) {
      if (GgufTensor* tensor = index.find(name))
        spoil(*tensor,
              formatted("is stored in a basis rotated by a Hadamard transform ({}), not as plain weights",
                        key));
    }
  }
}

}  // namespace llmcore
