#include "llama_adapter.hpp"

#include <llama-cpp.h>

#include <algorithm>
#include <stdexcept>

namespace llmcore::bench {
namespace {

constexpr std::size_t batch_tokens = 512;

/// Its work ends with the logits in host memory: finding the best or normalising them is left out.
class LlamaConversation final : public Conversation {
 public:
  LlamaConversation(llama_model* model, const ConversationSetup& setup)
      : vocabulary_(llama_vocab_n_tokens(llama_model_get_vocab(model))) {
    llama_context_params options = llama_context_default_params();
    options.n_ctx = setup.max_tokens;
    options.n_batch = options.n_ubatch = batch_tokens;
    options.n_seq_max = 1 + setup.max_texts;
    options.kv_unified = true;
    options.n_threads = options.n_threads_batch = setup.threads;
    options.flash_attn_type =
        setup.flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    context_.reset(llama_init_from_model(model, options));
    if (!context_) throw std::runtime_error("llama.cpp cannot make a context");
  }
  ~LlamaConversation() override { llama_batch_free(batch_); }

  void truncate(std::size_t length) override {
    length_ = static_cast<llama_pos>(length);
    llama_memory_seq_rm(memory(), 0, length_, -1);
  }

  void append(const Tokens& tokens, std::size_t predictions) override {
    for (std::size_t i = 0; i < tokens.size(); ++i)
      add(tokens[i], length_++, 0, i + predictions >= tokens.size());
    decode();
  }

  std::vector<float> append_for_logits(const Tokens& tokens) override {
    append(tokens, 1);
    const float* logits = llama_get_logits_ith(context_.get(), -1);
    return {logits, logits + vocabulary_};
  }

  // Each text is a sequence that shares the context's cells. Its last token predicts nothing.
  void score(std::span<const Tokens> texts) override {
    const auto sequences = static_cast<llama_seq_id>(texts.size());
    for (llama_seq_id sequence = 1; sequence <= sequences; ++sequence) {
      llama_memory_seq_cp(memory(), 0, sequence, -1, -1);
      const Tokens& text = texts[sequence - 1];
      for (std::size_t i = 0; i + 1 < text.size(); ++i)
        add(text[i], length_ + static_cast<llama_pos>(i), sequence, true);
    }
    decode();
    for (llama_seq_id sequence = 1; sequence <= sequences; ++sequence)
      llama_memory_seq_rm(memory(), sequence, -1, -1);
  }

 private:
  llama_memory_t memory() const { return llama_get_memory(context_.get()); }

  void add(llama_token token, llama_pos position, llama_seq_id sequence, bool predicts) {
    if (batch_.n_tokens == batch_tokens) decode();
    const int i = batch_.n_tokens++;
    batch_.token[i] = token;
    batch_.pos[i] = position;
    batch_.n_seq_id[i] = 1;
    batch_.seq_id[i][0] = sequence;
    batch_.logits[i] = static_cast<std::int8_t>(predicts);
  }

  void decode() {
    if (llama_decode(context_.get(), batch_) != 0) throw std::runtime_error("llama_decode failed");
    llama_synchronize(context_.get());
    batch_.n_tokens = 0;
  }

  int vocabulary_;
  llama_context_ptr context_;
  llama_batch batch_ = llama_batch_init(batch_tokens, 0, 1);
  llama_pos length_ = 0;
};

class LoadedModel final : public LlamaModel {
 public:
  explicit LoadedModel(llama_model* model) : model_(model) {}

  std::unique_ptr<Conversation> start(const ConversationSetup& setup) const override {
    return std::make_unique<LlamaConversation>(model_.get(), setup);
  }

 private:
  llama_model_ptr model_;
};

class Library final : public Llama {
 public:
  Library() {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    llama_backend_init();
  }

  std::unique_ptr<LlamaModel> load(const std::string& path, bool gpu, bool repack) const override {
    if (gpu && !llama_supports_gpu_offload()) throw std::runtime_error("llama.cpp finds no GPU");
    llama_model_params options = llama_model_default_params();
    options.n_gpu_layers = gpu ? 999 : 0;
    options.split_mode = gpu ? LLAMA_SPLIT_MODE_NONE : options.split_mode;
    options.use_extra_bufts = repack;
    llama_model* const model = llama_model_load_from_file(path.c_str(), options);
    if (!model) throw std::runtime_error("llama.cpp cannot load " + path);
    return std::make_unique<LoadedModel>(model);
  }
};

}  // namespace
}  // namespace llmcore::bench

const llmcore::bench::Llama* llmcore_llama_adapter() {
  static const auto* const library = new llmcore::bench::Library;
  return library;
}
