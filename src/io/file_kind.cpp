#include "io/file_kind.hpp"

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "io/system/path.hpp"

namespace llmcore {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view magic{};
  std::string_view name{};
  std::string_view advice{};
  FileKind kind = FileKind::foreign;
  std::size_t offset = 0;
};

/// Offsets that are no number. Text is compared after any white space, and in any letter case.
constexpr std::size_t text_start = SIZE_MAX;
constexpr std::size_t in_json = SIZE_MAX - 1;

/// Bare numbers do not begin with this many bytes of a signature by chance.
constexpr std::size_t long_magic_bytes = 5;

constexpr std::string_view old_ggml = "in one of ggml's older formats, from before GGUF";
constexpr std::string_view get_gguf = "get or convert a GGUF of the model";
constexpr std::string_view zip = "a zip archive, such as NumPy's .npz or a pickled PyTorch checkpoint";
constexpr std::string_view unzip = "unzip an .npz to get its .npy files, or save a checkpoint as safetensors";
constexpr std::string_view pickle = "a Python pickle, such as an old PyTorch checkpoint";
constexpr std::string_view save_safetensors = "save its tensors as safetensors";
constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view page = "an HTML page";
constexpr std::string_view download = "download the file itself, not the page about it";
constexpr std::string_view index = "an index of safetensors shards";

/// The first that matches counts.
constexpr Signature signatures[] = {
    {"GGUF\3\0\0\0"sv, "GGUF", "", FileKind::gguf},
    {"GGUF\2\0\0\0"sv, "GGUF", "", FileKind::gguf},
    {"GGUF", "GGUF", "", FileKind::gguf},
    {"\0\0\0\0{\""sv, "safetensors", "", FileKind::safetensors, 4},
    {"\x93NUMPY", "a NumPy array", "vectors or ids in one need a name that ends in .npy", FileKind::npy},
    {"LLMDRAFT", "a draft table", "", FileKind::draft_table},
    {"EMBERDT1", "a draft table", "", FileKind::draft_table},
    {"lmgg", old_ggml, get_gguf},
    {"fmgg", old_ggml, get_gguf},
    {"tjgg", old_ggml, get_gguf},
    {"algg", "a LoRA adapter in ggml's older format, from before GGUF", get_gguf},
    {"nsgg", "a saved llama.cpp session"},
    {"MZqFpD", "a llamafile", "unzip it to get its GGUF"},
    {"PK\3\4\0\0"sv, zip, unzip},
    {"PK\3\4\x14\0"sv, zip, unzip},
    {"PK\3\4\x2D\0"sv, zip, unzip},
    {"PK\3\4", zip, unzip},
    {"\x80\x02\x8A\x0A\x6C\xFC", pickle, save_safetensors},
    {"\x80\x04\x95", pickle, save_safetensors},
    {"\x80\x05\x95", pickle, save_safetensors},
    {"\x89HDF\r\n", "in HDF5, such as a Keras model", save_safetensors},
    {"TFL3", "a TensorFlow Lite model", "", FileKind::foreign, 4},
    {"PAR1\x15", "a Parquet table"},
    {"ARROW1", "an Arrow table"},
    {"\x1F\x8B\x08", "compressed with gzip", unpack},
    {"\x28\xB5\x2F\xFD", "compressed with zstd", unpack},
    {"\xFD\x37zXZ", "compressed with xz", unpack},
    {"1AY&SY", "compressed with bzip2", unpack, FileKind::foreign, 4},
    {"7z\xBC\xAF\x27\x1C", "a 7-Zip archive", unpack},
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`",
     FileKind::foreign, text_start},
    {"<!doctype", page, download, FileKind::foreign, text_start},
    {"<html", page, download, FileKind::foreign, text_start},
    {"<head", page, download, FileKind::foreign, text_start},
    {"<body", page, download, FileKind::foreign, text_start},
    {"<?xml", page, download, FileKind::foreign, text_start},
    {"<!-- ", page, download, FileKind::foreign, text_start},
    {"\"weight_map\"", index, "", FileKind::shard_index, in_json},
    {"\"total_size\"", index, "", FileKind::shard_index, in_json},
    {"{", "JSON", "", FileKind::json, in_json},
};

/// A header may begin with white space, or claim any length.
constexpr Signature odd_safetensors{.name = "safetensors", .kind = FileKind::safetensors};

bool matches(const Signature& signature, std::string_view start) {
  const std::string_view text = trimmed(start.substr(start.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  if (signature.offset == text_start)
    return equal_ignoring_case(text.substr(0, signature.magic.size()), signature.magic);
  if (signature.offset == in_json)
    return text.starts_with('{') && looks_like_text(bytes_of(start)) &&
           text.find(signature.magic) != text.npos;
  if (!start.substr(std::min(signature.offset, start.size())).starts_with(signature.magic)) return false;
  // Among bare numbers, a zero and the right value make the signature of safetensors, but no header.
  return signature.kind != FileKind::safetensors || looks_like_text(bytes_of(start.substr(8, 32)));
}

const Signature* signature_of(std::span<const std::byte> bytes) {
  const std::string_view start = as_text(bytes).substr(0, identifying_bytes);
  for (const Signature& signature : signatures) {
    if (matches(signature, start)) return &signature;
  }
  const bool has_header = start.size() > 8 && trimmed(start.substr(8)).starts_with('{');
  return has_header && !looks_like_text(bytes_of(start)) ? &odd_safetensors : nullptr;
}

[[noreturn]] void refuse_as(const Signature& found, std::string_view prefix = "") {
  fail(ErrorCode::invalid_data, "{}the file is {}{}{}", prefix, found.name, found.advice.empty() ? "" : "; ",
       found.advice);
}

/// Such as `model.gguf.part1of2` or `model.gguf-split-a`.
bool names_a_piece(std::string_view path) {
  const std::string file_name = file_name_of(path);
  const std::string_view name = file_name;
  for (const std::string_view container : {".gguf", ".safetensors"}) {
    const std::size_t at = name.rfind(container);
    const std::string_view rest =
        name.substr(std::min(at == name.npos ? at : at + container.size() + 1, name.size()));
    // A plain `.part` is a download that is under way.
    if ((rest.starts_with("part") && rest != "part" && rest != "partial") || rest.starts_with("split"))
      return true;
  }
  return false;
}

}  // namespace

FileKind kind_of_file(std::span<const std::byte> start) {
  const Signature* found = signature_of(start);
  return found ? found->kind : FileKind::unknown;
}

void require_kind(std::span<const std::byte> start, std::initializer_list<FileKind> kinds) {
  if (std::find(kinds.begin(), kinds.end(), kind_of_file(start)) != kinds.end()) return;
  if (start.empty()) fail(ErrorCode::invalid_data, "the file is empty");
  std::vector<std::string_view> names;
  for (const FileKind kind : kinds) {
    if (kind == FileKind::gguf) names.emplace_back("GGUF");
    if (kind == FileKind::safetensors) names.emplace_back("safetensors");
    if (kind == FileKind::draft_table) names.emplace_back("draft-table");
  }
  std::string prefix = formatted("not a {} file: ", joined(names));
  if (names.size() > 1) prefix.replace(prefix.rfind(','), 1, " or");
  if (const Signature* found = signature_of(start); found && found != &odd_safetensors)
    refuse_as(*found, prefix);
  if (start.size() <= 8)
    fail(ErrorCode::invalid_data, "{}it is truncated, at {} bytes", prefix, start.size());
  fail(ErrorCode::invalid_data, "{}it starts with {}", prefix, quoted(as_text(start).substr(0, 8)));
}

void refuse_lookalike(std::span<const std::byte> start, FileKind expected) {
  if (start.empty()) fail(ErrorCode::invalid_data, "the file is empty");
  const Signature* found = signature_of(start);
  if (!found || found == &odd_safetensors || found->kind == expected) return;
  if (found->kind != FileKind::shard_index || expected != FileKind::json) refuse_as(*found);
}

void require_headerless(std::span<const std::byte> start, std::string_view advice) {
  const Signature* found = signature_of(start);
  if (!found || found->magic.size() < long_magic_bytes || found->offset == in_json) return;
  refuse_as({.name = found->name,
             .advice = found->kind == FileKind::foreign || advice.empty() ? found->advice : advice});
}

bool looks_like_text(std::span<const std::byte> start) {
  const std::string_view text = as_text(start);
  const auto is_control = [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); };
  return std::none_of(text.begin(), text.end(), is_control) &&
         find_invalid_utf8(text).value_or(text.size()) + 4 > text.size();
}

void within_file(std::string_view path, const std::function<void()>& parse) {
  const Result<void> parsed = guarded(printable(path), parse);
  if (!parsed && parsed.error().code == ErrorCode::invalid_data && names_a_piece(path)) {
    fail(
        ErrorCode::invalid_data,
        "{}: this is one piece of a file that was cut at a byte count; join all the pieces in order, as with "
        "`cat PIECE... > WHOLE`",
        printable(path));
  }
  take(parsed);
}

}  // namespace llmcore
