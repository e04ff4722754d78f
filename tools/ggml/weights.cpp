#include "weights.hpp"

#include <ggml-backend-impl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string_view>
#include <thread>

#include "model_files.hpp"
#include "report.hpp"

namespace llmcore::ggml {
namespace {

constexpr double most_growth = 1.25;
constexpr std::size_t most_copied_bytes = 1 << 20;
/// More threads than this prepare no faster than memory and the kernel's page faults allow.
constexpr unsigned most_loading_threads = 8;

std::atomic<bool> any_weight_taken = false;

/// By name, since forks of ggml number their types differently. ggml's products of F32 are as fast as ours.
std::optional<Format> format_of(ggml_type type) {
  if (type == GGML_TYPE_F32 || ggml_get_type_traits(type)->to_float == nullptr) return std::nullopt;
  const Result<Format> format = Format::from_name(ggml_type_name(type));
  if (!format || format->block_bytes() != ggml_type_size(type) ||
      std::cmp_not_equal(format->block_elements(), ggml_blck_size(type))) {
    return std::nullopt;
  }
  return *format;
}

/// Null for a tensor that would stay as it is stored.
std::optional<std::size_t> prepared_size(const ggml_tensor& tensor) {
  const std::optional<Format> format = format_of(tensor.type);
  if (!format || tensor.view_src || ggml_is_empty(&tensor) || !ggml_is_contiguous(&tensor))
    return std::nullopt;
  const Result<std::size_t> size = backend().prepared_bytes(*format, ggml_nrows(&tensor), tensor.ne[0]);
  return size ? std::optional(*size) : std::nullopt;
}

bool may_grow() {
  const char* setting = std::getenv("LLMCORE_GGML_GROW");
  return setting != nullptr && std::string_view(setting) == "1";
}

bool have_same_values(const Weight& weight, const MatrixView& view) {
  const Matrix& matrix = weight.matrix();
  if (view.format != matrix.format() || view.rows != matrix.rows() || view.columns != matrix.columns())
    return false;
  const Result<Matrix> candidate = backend().in_place(view);
  std::vector<float> ours(view.columns);
  std::vector<float> theirs(view.columns);
  const auto same = [](float a, float b) { return a == b || (a != a && b != b); };
  for (std::size_t row = 0; row < view.rows; ++row) {
    if (!candidate || !weight.decode_row(row, ours.data()) ||
        !backend().decode(*candidate, theirs, {row, row + 1}) || !std::ranges::equal(ours, theirs, same)) {
      return false;
    }
  }
  return true;
}

/// The context of one of ggml's buffers, which holds all of a model's weights that were taken.
class WeightsMemory {
 public:
  WeightsMemory(void* base, std::size_t size) : base_(base), size_(size) {}
  WeightsMemory(const WeightsMemory&) = delete;
  WeightsMemory& operator=(const WeightsMemory&) = delete;
  ~WeightsMemory() { ::munmap(base_, size_); }

  void* base() const { return base_; }

  void place(const ggml_tensor& tensor) {
    if (prepared_size(tensor)) ++awaited_;
  }

  void set(ggml_tensor& tensor, const void* data, std::size_t offset, std::size_t size) {
    if (!prepared_size(tensor.view_src ? *tensor.view_src : tensor)) {
      std::memcpy(static_cast<std::byte*>(tensor.data) + offset, data, size);
      return;
    }
    if (tensor.view_src || size != ggml_nbytes(&tensor))
      throw std::runtime_error(std::string("cannot set a part of the weight ") + tensor.name);
    const std::lock_guard lock(mutex_);
    // llama.cpp has made the whole file resident. Only the tensor being prepared needs to be.
    if (weights_.empty()) {
      files_ = std::make_shared<const std::vector<std::string>>(open_gguf_paths());
      release_mapped_pages(data);
    }
    tensor.extra = (weights_[&tensor] = std::make_unique<Weight>(tensor, data, files_)).get();
    release_mapped_pages(data);
    types_.insert(ggml_type_name(tensor.type));
    any_weight_taken = true;
    if (weights_.size() == awaited_) report(summary());
  }

 private:
  std::string summary() const {
    std::string types;
    for (const std::string& type : types_) types += (types.empty() ? "" : ", ") + type;
    return "took over " + std::to_string(weights_.size()) + " weights (" + types + ") in " +
           std::to_string((size_ + (1 << 20) - 1) >> 20) + " MiB, on " + backend().info().name;
  }

  void* base_;
  std::size_t size_;
  std::atomic<std::size_t> awaited_ = 0;
  std::mutex mutex_;
  std::shared_ptr<const std::vector<std::string>> files_;
  std::map<const ggml_tensor*, std::unique_ptr<Weight>> weights_;
  std::set<std::string> types_;
};

WeightsMemory& memory_of(ggml_backend_buffer_t buffer) {
  return *static_cast<WeightsMemory*>(buffer->context);
}

/// For the calls to which ggml gives no way to fail but this.
template <typename Work>
void or_abort(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    GGML_ABORT("llmcore: %s", error.what());
  }
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data, std::size_t offset,
                std::size_t size) {
  or_abort([&] { memory_of(buffer).set(*tensor, data, offset, size); });
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor* tensor, void* data, std::size_t offset,
                std::size_t size) {
  or_abort([&] {
    const Weight* weight = weight_of(tensor);
    const auto* bytes =
        weight ? weight->stored() + tensor->view_offs : static_cast<const std::byte*>(tensor->data);
    std::memcpy(data, bytes + offset, size);
  });
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, std::size_t size) {
  void* base = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  ::madvise(base, size, MADV_HUGEPAGE);
  ggml_backend_buffer_i calls{};
  calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete &memory_of(buffer); };
  calls.get_base = [](ggml_backend_buffer_t buffer) { return memory_of(buffer).base(); };
  calls.init_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
    memory_of(buffer).place(*tensor);
    return GGML_STATUS_SUCCESS;
  };
  calls.set_tensor = set_tensor;
  calls.get_tensor = get_tensor;
  calls.clear = [](ggml_backend_buffer_t buffer, std::uint8_t value) {
    std::memset(memory_of(buffer).base(), value, buffer->size);
  };
  return ggml_backend_buffer_init(type, calls, new WeightsMemory(base, size), size);
}

ggml_backend_buffer_type describe_buffer_type() {
  ggml_backend_buffer_type type{};
  type.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_LLMCORE"; };
  type.iface.alloc_buffer = allocate;
  type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return Backend::prepared_alignment; };
  type.iface.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor* tensor) {
    return std::max(prepared_size(*tensor).value_or(0), ggml_nbytes(tensor));
  };
  type.device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  return type;
}

}  // namespace

const Backend& backend() {
  static const auto* const cpu =
      new Backend(value_of(Backend::cpu({.executor = value_of(make_thread_pool(std::min(
                                             std::thread::hardware_concurrency(), most_loading_threads)))})));
  return *cpu;
}

Weight::Weight(const ggml_tensor& tensor, const void* stored,
               std::shared_ptr<const std::vector<std::string>> files)
    : name_(tensor.name), files_(std::move(files)) {
  const MatrixView view{.format = format_of(tensor.type).value(),
                        .rows = static_cast<std::size_t>(ggml_nrows(&tensor)),
                        .columns = static_cast<std::size_t>(tensor.ne[0]),
                        .bytes = {static_cast<const std::byte*>(stored), ggml_nbytes(&tensor)}};
  matrix_ = value_of(
      backend().prepare_into(view, {static_cast<std::byte*>(tensor.data), prepared_size(tensor).value()}));
}

Result<void> Weight::decode_row(std::size_t row, float* values) const {
  return backend().decode(matrix_, {values, matrix_.columns()}, {row, row + 1});
}

const std::byte* Weight::stored() const {
  const std::lock_guard lock(mutex_);
  for (auto path = files_->begin(); !file_ && path != files_->end(); ++path) {
    const Result<GgufFile> file = GgufFile::open(*path);
    if (!file) continue;
    Result<MatrixView> view = file->matrix(name_);
    if (!view) continue;
    view->factors = {};  // llama.cpp applies a tensor's scale in its graph.
    if (have_same_values(*this, *view)) file_ = *file;
  }
  if (!file_)
    throw std::runtime_error("the weight " + name_ +
                             " is needed as it was stored, and its file is gone or changed");
  return value_of(file_->matrix(name_)).bytes.data();
}

const Weight* weight_of(const ggml_tensor* tensor) {
  if (tensor && tensor->view_src) tensor = tensor->view_src;
  const bool is_ours = tensor && tensor->buffer && tensor->buffer->buft == weights_buffer_type();
  return is_ours ? static_cast<const Weight*>(tensor->extra) : nullptr;
}

bool is_worth_taking(const ggml_tensor& weight, const ggml_tensor& op) {
  // Left in the mapped file, each norm would keep up to 2 MiB of the matrices around it resident.
  if (weight.type == GGML_TYPE_F32) return ggml_nbytes(&weight) <= most_copied_bytes;
  if (&weight != op.src[0]) return false;
  const bool is_product = op.op == GGML_OP_MUL_MAT ? ggml_is_matrix(&weight) : op.op == GGML_OP_MUL_MAT_ID;
  // Many models multiply by their embedding too. llama.cpp keeps it once if both uses choose the same memory.
  const bool is_embedding = op.op == GGML_OP_GET_ROWS && std::string_view(weight.name) == "token_embd.weight";
  if (!is_product && !is_embedding) return false;
  try {
    const std::optional<std::size_t> size = prepared_size(weight);
    return size && (may_grow() ||
                    static_cast<double>(*size) <= most_growth * static_cast<double>(ggml_nbytes(&weight)));
  } catch (const std::exception& error) {
    report(error.what());
    return false;
  }
}

ggml_backend_buffer_type_t weights_buffer_type() {
  static ggml_backend_buffer_type type = describe_buffer_type();
  return &type;
}

bool has_taken_weights() { return any_weight_taken; }

}  // namespace llmcore::ggml
