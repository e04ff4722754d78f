// Whole language models through the scorer, at `fast`, beside llama.cpp. bench/compare writes their files.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>

#include "base/error.hpp"
#include "llmcore/scorer/scorer.hpp"
#include "support/contest.hpp"
#include "support/ggml_peer.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::bench {
namespace {

constexpr int cpu_threads = 2;
constexpr std::size_t text_tokens = 8;
constexpr std::size_t sample_tokens = 40;

/// A run makes `calls` calls of `tokens` each after `context`, which stays cached. Or it scores `texts`.
struct Workload {
  std::string_view name{};
  std::size_t context = 0;
  std::size_t calls = 1;
  std::size_t tokens = 0;
  std::size_t predictions = 0;
  std::size_t texts = 0;

  std::size_t timed_tokens() const { return calls * tokens + texts * text_tokens; }
};

constexpr Workload workloads[] = {{"generate", 0, 32, 1, 1},
                                  {"generate-4096", 4096, 32, 1, 1},
                                  {"batch-8", 0, 8, 8, 8},
                                  {"prompt", 0, 1, 512, 1},
                                  {.name = "candidates", .context = 256, .texts = 32}};

bool on_gpu() { return !settings().backend.value_or("cpu").starts_with("cpu"); }

/// Unlike the peer, it goes on to the best tokens, or to the texts' scores.
class ScorerConversation final : public Conversation {
 public:
  explicit ScorerConversation(const SentenceModel& model)
      : scorer_(take(Scorer::create(model))), vocabulary_(model.config().vocab_size) {}

  void truncate(std::size_t length) override { ids_.resize(length); }

  void append(const Tokens& tokens, std::size_t predictions) override {
    ids_.insert(ids_.end(), tokens.begin(), tokens.end());
    Tokens best(predictions);
    take(scorer_.best_next(ids_, best));
  }

  std::vector<float> append_for_logits(const Tokens& tokens) override {
    ids_.insert(ids_.end(), tokens.begin(), tokens.end());
    std::vector<float> values(vocabulary_);
    take(scorer_.next_log_probabilities(ids_, values));
    return values;
  }

  void score(std::span<const Tokens> texts) override {
    std::vector<double> scores(texts.size());
    take(scorer_.score_ids(ids_, texts, scores));
  }

 private:
  Scorer scorer_;
  std::size_t vocabulary_;
  Tokens ids_;
};

Tokens random_tokens(test::Random& random, std::size_t count, std::size_t vocabulary) {
  Tokens tokens(count);
  for (std::int32_t& token : tokens) token = static_cast<std::int32_t>(random.below(vocabulary));
  return tokens;
}

std::vector<float> centered(std::vector<float> logits) {
  const double mean = std::accumulate(logits.begin(), logits.end(), 0.0) / logits.size();
  for (float& logit : logits) logit -= static_cast<float>(mean);
  return logits;
}

SentenceModel load(const std::string& path, std::string_view backend, std::size_t threads,
                   Precision precision) {
  const BackendOptions options{take(make_thread_pool(threads)),
                               settings().peers.value_or(".") + "/llmcore.pipelines"};
  return take(SentenceModel::load_file(path, {take(Backend::open(backend, options)), precision}));
}

/// One file as each side has loaded it, and the CPU's `exact` logits after a sample of tokens.
struct Models {
  explicit Models(const std::string& file)
      : path(file),
        ours(load(file, settings().backend.value_or("cpu"), on_gpu() ? 0 : cpu_threads, Precision::fast)) {
    ScorerConversation fresh(ours);
    for (const char* token : {"first_token_ms", "second_token_ms"})
      figures[token] = 1e3 * seconds_of([&] { fresh.append({1}, 1); });
    test::Random random(1);
    sample = random_tokens(random, sample_tokens, ours.config().vocab_size);
    const auto logits =
        centered(ScorerConversation(load(file, "cpu", 0, Precision::exact)).append_for_logits(sample));
    expected.assign(logits.begin(), logits.end());
    if (const Llama* llama = find_llama(on_gpu() ? "llama.cpp-gpu" : "llama.cpp")) {
      plain = llama->load(file, on_gpu(), false);
      if (!on_gpu()) repacked = llama->load(file, false, true);
    }
  }

  /// Feeds the sample to an empty conversation, so many tokens at a time, and empties it again.
  double error_of(Conversation& conversation, std::size_t step) const {
    std::vector<float> logits;
    for (auto first = sample.begin(); first < sample.end(); first += step)
      logits = conversation.append_for_logits({first, first + step});
    conversation.truncate(0);
    return relative_error(centered(logits), expected);
  }

  std::string path;
  SentenceModel ours;
  /// The first is quick only if an earlier run has left its pipelines.
  std::map<std::string, double> figures;
  Tokens sample;
  std::vector<double> expected;
  std::unique_ptr<LlamaModel> plain, repacked;
};

/// Keeps the last. It is never destroyed: a driver may be gone by the time that static objects are.
const Models& models_of(const std::string& path) {
  static auto& last = *new std::optional<Models>;
  if (!last || last->path != path) last.emplace(path);
  return *last;
}

Contender contender(const Models& models, const Workload& work,
                    const std::shared_ptr<Conversation>& conversation) {
  const double error = models.error_of(*conversation, work.calls > 1 ? work.tokens : sample_tokens);
  const std::size_t vocabulary = models.ours.config().vocab_size;
  test::Random random(2);
  if (work.context > 0) conversation->append(random_tokens(random, work.context, vocabulary), 1);
  const auto run = [=]() mutable {
    conversation->truncate(work.context);
    std::vector<Tokens> texts(work.texts);
    for (Tokens& text : texts) text = random_tokens(random, text_tokens, vocabulary);
    if (!texts.empty()) return conversation->score(texts);
    for (std::size_t call = 0; call < work.calls; ++call)
      conversation->append(random_tokens(random, work.tokens, vocabulary), work.predictions);
  };
  Contender made{
      .run = run, .error = [error] { return error; }, .repeats = static_cast<double>(work.timed_tokens())};
  // A GPU that has idled, as it does while kernels compile, takes a while to raise its clocks again.
  if (on_gpu()) made.run();
  for (double seconds = 0; on_gpu() && seconds < 0.4;) seconds += seconds_of(made.run);
  return made;
}

Contest model_contest(const std::string& path, const Workload& work) {
  const Models& models = models_of(path);
  Contest contest{.llmcore = contender(models, work, std::make_shared<ScorerConversation>(models.ours)),
                  .items = 1,
                  .figures = models.figures,
                  .least_turns = on_gpu() ? 7 : 3};
  for (const LlamaModel* model : {models.plain.get(), models.repacked.get()}) {
    for (const bool flash : {true, false}) {
      // On the CPU, its kind of attention counts only after a long context.
      if (!model || (!flash && !on_gpu() && work.context < 1024)) continue;
      Contender& peer = contest.peers.emplace_back(
          contender(models, work,
                    model->start({work.context + work.timed_tokens() + sample_tokens, work.texts, cpu_threads,
                                  flash})));
      peer.name = "llama.cpp";
      peer.form =
          formatted("{}{}", model == models.plain.get() ? "plain" : "repacked", flash ? "_flash" : "");
    }
  }
  return contest;
}

}  // namespace

void add_cases() {
  const std::vector<std::string_view> names = on_gpu() ? std::vector<std::string_view>{"8b-q4_0", "8b-q4_K"}
                                                       : std::vector<std::string_view>{"q4_0", "q4_K_M"};
  for (const std::string_view name : names) {
    for (const Workload& work : workloads) {
      const bool shortens = settings().quick && !on_gpu();
      if (shortens && work.context > 1024) continue;
      const std::string path = formatted("{}/models/{}{}.gguf", settings().peers.value_or("."), name,
                                         shortens && work.calls == 1 ? "-quarter" : "");
      if (std::filesystem::exists(path))
        add_case(formatted("{}/{}", name, work.name), [=] { return model_contest(path, work); });
    }
  }
}

}  // namespace llmcore::bench
