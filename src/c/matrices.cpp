// Formats, backends, stored and prepared matrices, and the files that hold them.

#include "c/calls.hpp"
#include "llmcore/backend/tensors.hpp"
#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/encode.hpp"

using namespace llmcore;
using namespace llmcore::c;

struct llmcore_file {
  TensorFile file;
};

namespace {

template <typename Make>
llmcore_status create_format(llmcore_format** format, llmcore_error** error, const Make& make) {
  return create(reinterpret_cast<Format**>(format), error, [&] { return take(make()); });
}

template <typename Make>
llmcore_status create_matrix(const llmcore_backend* backend, llmcore_matrix** matrix, llmcore_error** error,
                             const Make& make) {
  return create(matrix, error, [&] { return llmcore_matrix{take(make(backend_of(backend))), *backend}; });
}

MatrixView view_of(const llmcore_view* pointer) {
  const llmcore_view view = read_struct(pointer, "view");
  if (view.factors && view.factor_count == 0)
    fail(ErrorCode::invalid_argument, "`factors` is set, but `factor_count` is 0");
  return {format_of(view.format), view.rows, view.columns,
          array(static_cast<const std::byte*>(view.bytes), view.byte_count, "bytes"),
          array(view.factors, view.factor_count, "factors")};
}

const TensorFile& file_of(const llmcore_file* file) { return required(file, "file").file; }

void describe(const StoredTensor& stored, llmcore_tensor* tensor) {
  write_struct(tensor, "tensor",
               {0, stored.name.c_str(), stored.type.c_str(), stored.shape.data(), stored.shape.size(),
                stored.rows, stored.columns});
}

}  // namespace

llmcore_status llmcore_format_from_name(const char* name, llmcore_format** format, llmcore_error** error) {
  return create_format(format, error, [&] { return Format::from_name(text(name, "name")); });
}

llmcore_status llmcore_format_from_ggml_type(uint32_t type, llmcore_format** format, llmcore_error** error) {
  return create_format(format, error, [&] { return Format::from_ggml_id(type); });
}

llmcore_status llmcore_format_from_json(const char* json, llmcore_format** format, llmcore_error** error) {
  return create_format(format, error, [&] { return layout_from_json(text(json, "json")); });
}

void llmcore_format_free(llmcore_format* format) { delete reinterpret_cast<Format*>(format); }

llmcore_status llmcore_format_bytes(const llmcore_format* format, size_t rows, size_t columns, size_t* bytes,
                                    llmcore_error** error) {
  return call(error, [&] {
    const std::optional<std::size_t> size = format_of(format).matrix_bytes(rows, columns);
    if (!size) take(validate(MatrixView{format_of(format), rows, columns}));  // It says why.
    required(bytes, "bytes") = *size;
  });
}

llmcore_status llmcore_backend_open(const char* name, size_t threads, llmcore_backend** backend,
                                    llmcore_error** error) {
  return create(backend, error, [&] {
    const std::shared_ptr<Executor> executor = threads == 1 ? nullptr : take(make_thread_pool(threads));
    return std::make_shared<llmcore_backend::Shared>(take(Backend::open(text(name, "name"), {executor})),
                                                     executor);
  });
}

void llmcore_backend_free(llmcore_backend* backend) { delete backend; }

llmcore_status llmcore_decode(const llmcore_backend* backend, const llmcore_view* view, size_t first_row,
                              size_t rows, float* values, size_t value_count, llmcore_error** error) {
  return call(error, [&] {
    take(backend_of(backend).decode(view_of(view), array(values, value_count, "values"),
                                    range_of(first_row, rows)));
  });
}

llmcore_status llmcore_encode(const llmcore_backend* backend, const llmcore_format* format, size_t rows,
                              size_t columns, const float* values, const float* importances, void* bytes,
                              size_t byte_count, llmcore_error** error) {
  return call(error, [&] {
    const EncodeOptions options{required(backend, "backend").shared->executor.get(),
                                array(importances, importances ? columns : 0, "importances")};
    take(encode(format_of(format), rows, columns,
                array(values, checked_product(rows, columns, "the matrix"), "values"),
                array(static_cast<std::byte*>(bytes), byte_count, "bytes"), options));
  });
}

llmcore_status llmcore_prepare(const llmcore_backend* backend, const llmcore_view* view,
                               llmcore_matrix** matrix, llmcore_error** error) {
  return create_matrix(backend, matrix, error, [&](const Backend& on) { return on.prepare(view_of(view)); });
}

llmcore_status llmcore_in_place(const llmcore_backend* backend, const llmcore_view* view,
                                llmcore_matrix** matrix, llmcore_error** error) {
  return create_matrix(backend, matrix, error, [&](const Backend& on) { return on.in_place(view_of(view)); });
}

llmcore_status llmcore_prepared_bytes(const llmcore_backend* backend, const llmcore_format* format,
                                      size_t rows, size_t columns, size_t* bytes, llmcore_error** error) {
  return call(error, [&] {
    required(bytes, "bytes") = take(backend_of(backend).prepared_bytes(format_of(format), rows, columns));
  });
}

llmcore_status llmcore_prepare_into(const llmcore_backend* backend, const llmcore_view* view, void* memory,
                                    size_t memory_bytes, llmcore_matrix** matrix, llmcore_error** error) {
  return create_matrix(backend, matrix, error, [&](const Backend& on) {
    return on.prepare_into(view_of(view), array(static_cast<std::byte*>(memory), memory_bytes, "memory"));
  });
}

void llmcore_matrix_free(llmcore_matrix* matrix) { delete matrix; }

llmcore_status llmcore_file_open(const char* path, llmcore_file** file, llmcore_error** error) {
  return create(file, error, [&] { return take(TensorFile::open(text(path, "path"))); });
}

void llmcore_file_free(llmcore_file* file) { delete file; }

size_t llmcore_file_tensor_count(const llmcore_file* file) { return file ? file->file.tensors().size() : 0; }

llmcore_status llmcore_file_tensor_at(const llmcore_file* file, size_t index, llmcore_tensor* tensor,
                                      llmcore_error** error) {
  return call(error, [&] {
    const std::span<const StoredTensor> all = file_of(file).tensors();
    if (index >= all.size())
      fail(ErrorCode::not_found, "there is no tensor {}: the file has {}", index, all.size());
    describe(all[index], tensor);
  });
}

llmcore_status llmcore_file_tensor(const llmcore_file* file, const char* name, llmcore_tensor* tensor,
                                   llmcore_error** error) {
  return call(error, [&] { describe(*take(file_of(file).tensor(text(name, "name"))), tensor); });
}

llmcore_status llmcore_file_view(const llmcore_file* file, const char* name, llmcore_view* view,
                                 llmcore_error** error) {
  return call(error, [&] {
    const MatrixView found = take(file_of(file).matrix(text(name, "name")));
    const auto* format = reinterpret_cast<const llmcore_format*>(&*file->file.find(name)->format);
    write_struct(view, "view",
                 {0, format, found.rows, found.columns, found.bytes.data(), found.bytes.size(),
                  found.factors.data(), found.factors.size()});
  });
}

llmcore_status llmcore_file_decode(const llmcore_file* file, const char* name, const llmcore_backend* backend,
                                   size_t first_row, size_t rows, float* values, size_t value_count,
                                   llmcore_error** error) {
  return call(error, [&] {
    take(decode_tensor(backend_of(backend), file_of(file), text(name, "name"),
                       array(values, value_count, "values"), range_of(first_row, rows)));
  });
}

llmcore_status llmcore_file_prepare(const llmcore_file* file, const char* name,
                                    const llmcore_backend* backend, llmcore_matrix** matrix,
                                    llmcore_error** error) {
  return create_matrix(backend, matrix, error, [&](const Backend& on) {
    return prepare_tensor(on, file_of(file), text(name, "name"));
  });
}
