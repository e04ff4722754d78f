#pragma once

// Uses ggml as llama.cpp does, through its public functions alone.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml.h>
#include <gguf.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace llmcore::test {

inline ggml_backend_dev_t cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

template <typename Function>
Function cpu_function(const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu()), name));
}

inline ggml_backend_buffer_type_t plain_memory() { return ggml_backend_dev_buffer_type(cpu()); }

inline ggml_backend_buffer_type_t plugin_memory() {
  auto* first = *cpu_function<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts")(cpu());
  if (!first || ggml_backend_buft_name(first) != std::string("CPU_LLMCORE"))
    throw std::runtime_error("no plug-in");
  return first;
}

inline ggml_context_ptr make_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

inline std::vector<float> gaussian(std::size_t count, unsigned seed, float deviation = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(generator);
  return values;
}

inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    differences += std::pow(static_cast<double>(actual.at(i)) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(differences / squares);
}

/// Weights from ggml's quantizer.
struct Stored {
  Stored(ggml_type of, std::int64_t width, std::int64_t height, std::int64_t stacked = 1, unsigned seed = 1)
      : type(of),
        columns(width),
        rows(height),
        experts(stacked),
        bytes(ggml_row_size(of, width) * height * stacked) {
    const std::vector<float> importance(columns, 1);
    const std::vector<float> values =
        gaussian(columns * rows * experts, seed, 1 / std::sqrt(static_cast<float>(columns)));
    ggml_quantize_chunk(type, values.data(), bytes.data(), 0, rows * experts, columns,
                        ggml_quantize_requires_imatrix(type) ? importance.data() : nullptr);
  }

  /// The same values in F32, by ggml's decoder.
  Stored decoded() const {
    Stored result = *this;
    result.type = GGML_TYPE_F32;
    result.bytes.resize(columns * rows * experts * sizeof(float));
    ggml_get_type_traits(type)->to_float(bytes.data(), reinterpret_cast<float*>(result.bytes.data()),
                                         columns * rows * experts);
    return result;
  }

  ggml_type type;
  std::int64_t columns, rows, experts;
  std::vector<char> bytes;
};

/// Weights loaded into one buffer, named "0.weight", "1.weight" and so on.
class Model {
 public:
  Model(const std::vector<Stored>& stored, ggml_backend_buffer_type_t memory) {
    for (const Stored& each : stored) {
      weights_.push_back(
          ggml_new_tensor_3d(context_.get(), each.type, each.columns, each.rows, each.experts));
      ggml_format_name(weights_.back(), "%zu.weight", weights_.size() - 1);
    }
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(), memory));
    ggml_backend_buffer_set_usage(buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (std::size_t i = 0; i < stored.size(); ++i)
      ggml_backend_tensor_set(weights_[i], stored[i].bytes.data(), 0, stored[i].bytes.size());
  }

  ggml_tensor* operator[](std::size_t index) const { return weights_.at(index); }

  void save(const std::string& path) const {
    const gguf_context_ptr file(gguf_init_empty());
    for (const ggml_tensor* weight : weights_) gguf_add_tensor(file.get(), weight);
    if (!gguf_write_to_file(file.get(), path.c_str(), false))
      throw std::runtime_error("cannot write " + path);
  }

 private:
  ggml_context_ptr context_ = make_context();
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> weights_;
};

/// A graph on a backend of its own. ggml's scheduler places it, and so reuses memory as it does for a model.
class Session {
 public:
  using Build = std::function<ggml_tensor*(ggml_context*, Session&, const Model&)>;

  Session(const Model& model, const Build& build) : result_(build(context_.get(), *this, model)) {
    ggml_set_output(result_);
    ggml_build_forward_expand(graph_, result_);
    ggml_backend_t backend = backend_.get();
    scheduler_.reset(ggml_backend_sched_new(&backend, nullptr, 1, GGML_DEFAULT_GRAPH_SIZE, false, false));
    if (!ggml_backend_sched_alloc_graph(scheduler_.get(), graph_))
      throw std::runtime_error("cannot place the graph");
  }

  ggml_tensor* input(std::int64_t ne0, std::int64_t ne1, std::int64_t ne2 = 1) {
    return given(ggml_new_tensor_3d(context_.get(), GGML_TYPE_F32, ne0, ne1, ne2),
                 gaussian(ne0 * ne1 * ne2, 100 + fills_.size()));
  }

  ggml_tensor* floats(std::int64_t ne0, std::vector<float> values) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, ne0, values.size() / ne0);
    return given(tensor, std::move(values));
  }

  ggml_tensor* ids(std::int64_t ne0, std::vector<std::int32_t> values) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), GGML_TYPE_I32, ne0, values.size() / ne0);
    return given(tensor, std::move(values));
  }

  /// Computes `tensor` at this point of the graph.
  ggml_tensor* now(ggml_tensor* tensor) {
    ggml_build_forward_expand(graph_, tensor);
    return tensor;
  }

  std::vector<float> run(int threads) {
    cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(backend_.get(), threads);
    for (const auto& fill : fills_) fill();
    if (ggml_backend_sched_graph_compute(scheduler_.get(), graph_) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("the graph failed");
    std::vector<float> values(ggml_nelements(result_));
    ggml_backend_tensor_get(result_, values.data(), 0, ggml_nbytes(result_));
    return values;
  }

  /// Stops after every node, as llama-imatrix does after some. Nothing can then be fused.
  void observe_nodes() {
    ggml_backend_sched_set_eval_callback(
        scheduler_.get(), [](ggml_tensor*, bool, void*) { return true; }, nullptr);
  }

 private:
  template <typename T>
  ggml_tensor* given(ggml_tensor* tensor, std::vector<T> values) {
    ggml_set_input(tensor);
    fills_.push_back([=] { ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor)); });
    return tensor;
  }

  ggml_backend_ptr backend_{ggml_backend_dev_init(cpu(), nullptr)};
  ggml_context_ptr context_ = make_context();
  ggml_cgraph* graph_ = ggml_new_graph(context_.get());
  std::vector<std::function<void()>> fills_;
  ggml_tensor* result_;
  ggml_backend_sched_ptr scheduler_;
};

}  // namespace llmcore::test
