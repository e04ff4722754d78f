#include "support/tensors.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "io/safetensors/safetensors_header.hpp"
#include "io/system/file.hpp"
#include "llmcore/io/layout_file.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t piece_bytes = std::size_t{8} << 20;
static_assert(piece_bytes >= BlockLayout::max_block_bytes &&
              TensorFile::piece_values >= BlockLayout::max_elements);

StoredTensor stored(const GgufTensor& t) {
  const std::string type = t.format ? std::string(t.format->name()) : formatted("type {}", t.ggml_id);
  return {t.name,   type,
          t.format, {t.extents.rbegin(), t.extents.rend()},
          t.rows(), t.columns(),
          t.shard,  t.offset,
          t.size,   t.format.has_value()};
}

StoredTensor stored(const SafetensorsTensor& t) {
  const bool is_named = t.format && Format::from_name(t.format->name());
  const std::string type = is_named ? std::string(t.format->name()) : t.dtype;
  return {t.name, type, t.format, t.shape, t.rows(), t.columns(), 0, t.offset, t.size};
}

/// A GGUF file is opened by its path if it has one, which leads to its other shards.
template <typename File>
File open_container(InputBytes& source) {
  if (source.can_be_reopened()) return take(File::open(source.name()));
  return within(source.name(), [&] { return take(File::from_bytes(source.map())); });
}

}  // namespace

void require_container(std::span<const std::byte> start, std::string_view kinds) {
  if (as_text(start).starts_with("GGUF") || looks_like_safetensors(start)) return;
  refuse_lookalike(start);
  if (start.size() <= 8)
    fail(ErrorCode::invalid_data, "the file is truncated: it has {} bytes", start.size());
  fail(ErrorCode::invalid_data, "not a {} file: it starts with {}", kinds,
       quoted(as_text(start).substr(0, 8)));
}

Format load_format(const std::string& name_or_path) {
  const Result<Format> named = Format::from_name(trimmed(name_or_path));
  const bool is_path = name_or_path == "-" || name_or_path.find_first_of("/.") != std::string::npos ||
                       std::filesystem::exists(name_or_path);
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

TensorFile::TensorFile(const std::string& path)
    : TensorFile(path, std::make_shared<InputBytes>(path, [](auto start) { require_container(start); })) {}

TensorFile::TensorFile(const std::string& path, std::shared_ptr<InputBytes> source)
    : source_(std::move(source)), paths_{path} {
  if (as_text(source_->start()).starts_with("GGUF")) {
    gguf_ = open_container<GgufFile>(*source_);
    if (source_->can_be_reopened()) paths_.assign(gguf_->shard_paths().begin(), gguf_->shard_paths().end());
    tensors_.reserve(gguf_->tensors().size());
    for (const GgufTensor& tensor : gguf_->tensors()) tensors_.push_back(stored(tensor));
  } else {
    safetensors_ = open_container<SafetensorsFile>(*source_);
    tensors_.reserve(safetensors_->tensors().size());
    for (const SafetensorsTensor& tensor : safetensors_->tensors()) tensors_.push_back(stored(tensor));
  }
}

TensorFile::TensorFile(const std::string& path, const Format& format, std::uint64_t rows,
                       std::uint64_t columns, std::optional<std::uint64_t> offset)
    : source_(std::make_shared<InputBytes>(path, refuse_failed_download)), paths_{path} {
  within(name(), [&] {
    if (columns % format.block_elements() != 0) {
      fail(ErrorCode::invalid_argument, "{} columns are not a multiple of {}'s block of {}", columns,
           format.name(), format.block_elements());
    }
    const auto size = format.matrix_bytes(rows, columns);
    if (!size) fail(ErrorCode::limit_exceeded, "the size of a {}x{} matrix overflows", rows, columns);
    const std::uint64_t available = source_->size() - std::min(source_->size(), offset.value_or(0));
    if (*size > available || offset > source_->size() || (!offset && *size < available)) {
      refuse_lookalike(source_->start());
      fail(ErrorCode::invalid_data, "a {}x{} {} matrix has {} bytes, but the file has {}{}", rows, columns,
           format.name(), *size, available,
           offset              ? formatted(" after offset {}", *offset)
           : *size < available ? "; --offset 0 reads its start"
                               : "");
    }
    tensors_ = {{path,
                 std::string(format.name()),
                 format,
                 {rows, columns},
                 rows,
                 columns,
                 0,
                 offset.value_or(0),
                 *size}};
  });
}

const StoredTensor& TensorFile::find(const std::string& name) const {
  constexpr std::size_t most_listed = 64;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.name == name) return tensor;
    if (names.size() < most_listed) names.push_back(printable(tensor.name.substr(0, 100)));
  }
  if (tensors_.size() > most_listed)
    names.push_back(formatted("and {} more (see llmcore info)", tensors_.size() - most_listed));
  fail(ErrorCode::not_found, "{}: there is no tensor {}; it has {}", source_->name(), quoted(name),
       names.empty() ? "none" : joined(names));
}

const Format& TensorFile::format_of(const StoredTensor& tensor) const {
  if (tensor.format) return *tensor.format;
  fail(ErrorCode::unsupported, "{}: tensor {} has an unknown type ({})", input_name(paths_[tensor.shard]),
       quoted(tensor.name), tensor.type);
}

MatrixView TensorFile::view(const StoredTensor& tensor) const {
  if (gguf_ && source_->can_be_reopened()) return take(gguf_->matrix(tensor.name));
  return {format_of(tensor), tensor.rows, tensor.columns, source_->map().subspan(tensor.offset, tensor.size)};
}

void TensorFile::read(const StoredTensor& tensor, std::uint64_t offset, std::span<std::byte> out) const {
  gguf_ && source_->can_be_reopened() ? take(gguf_->read(tensor.name, offset, out))
                                      : source_->read(tensor.offset + offset, out);
}

/// Either the columns are all of them, or there is one row.
MatrixView TensorFile::read_piece(const StoredTensor& tensor, Range rows, Range columns,
                                  std::vector<std::byte>& bytes) const {
  const Format& format = *tensor.format;
  bytes.resize(*format.matrix_bytes(rows.size(), columns.size()));
  std::span<std::byte> rest = bytes;
  const auto append = [&](std::uint64_t offset, std::size_t count) {
    read(tensor, offset, rest.first(count));
    rest = rest.subspan(count);
  };
  append(rows.begin * format.row_bytes(tensor.columns) + format.row_bytes(columns.begin),
         rows.size() * format.row_bytes(columns.size()));
  if (const RowScaledLayout* layout = format.row_scaled()) {
    const std::size_t scale = layout->scale.bytes();
    append(layout->row_scales_offset(tensor.rows, tensor.columns) + rows.begin * scale, rows.size() * scale);
    if (layout->column_field) {
      append(layout->column_field_offset(tensor.rows, tensor.columns) + columns.begin * numbers::f16.bytes(),
             rest.size());
    }
  }
  return {format, rows.size(), columns.size(), bytes};
}

void TensorFile::for_each_piece(const StoredTensor& tensor, Range rows,
                                const std::function<void(const MatrixView&)>& use) const {
  const Format& format = format_of(tensor);
  if (tensor.columns == 0) return;
  const std::size_t blocks =
      std::min(piece_values / format.block_elements(), piece_bytes / format.block_bytes());
  const std::size_t values = blocks * format.block_elements();
  const std::size_t column_step = std::min<std::uint64_t>(tensor.columns, values);
  const std::size_t row_step = column_step < tensor.columns ? 1 : values / column_step;
  std::vector<std::byte> bytes;
  for (std::size_t row = rows.begin; row < rows.end; row += row_step) {
    for (std::size_t column = 0; column < tensor.columns; column += column_step) {
      use(read_piece(tensor, {row, std::min(row + row_step, rows.end)},
                     {column, std::min<std::uint64_t>(column + column_step, tensor.columns)}, bytes));
    }
  }
}

TensorFile open_tensor_file(const Arguments& arguments) {
  const std::string& path = arguments.operands()[0];
  if (!arguments.has("--format") && !arguments.has("--shape") && !arguments.has("--offset"))
    return TensorFile(path);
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
  return {path, format_option_of(arguments), *rows, *columns, offset};
}

const StoredTensor* chosen_tensor(const Arguments& arguments, const TensorFile& file) {
  if (!file.gguf() && !file.safetensors()) return &file.tensors().front();
  return arguments.operands().size() > 1 ? &file.find(arguments.operands()[1]) : nullptr;
}

std::vector<std::string> input_paths(const Arguments& arguments, const TensorFile& file) {
  std::vector<std::string> paths = file.paths();
  if (const auto format = arguments.text("--format"); format && !Format::from_name(trimmed(*format)))
    paths.push_back(*format);
  return paths;
}

}  // namespace llmcore::cli
