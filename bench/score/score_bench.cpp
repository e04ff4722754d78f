// The scorer on random models of the published shapes. ONNX Runtime lives in Python, so race.py compares with
// it.

#include <filesystem>
#include <memory>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.hpp"
#include "io/system/file.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/scorer/scorer.hpp"
#include "score/workloads.hpp"
#include "support/contest.hpp"

namespace llmcore::bench {
namespace {

using Kind = ScoreCalls::Kind;

/// Writes the model unless it is there. It lies with the peers, where race.py looks for it.
std::string model_path(const ModelShape& shape) {
  const std::string folder = settings().peers.value_or(std::filesystem::temp_directory_path());
  std::string path = formatted("{}/llmcore-{}.safetensors", folder, shape.name);
  if (!std::filesystem::exists(path)) {
    OutputFile file(path);
    file.write(test::random_model(shape.config).bytes());
    file.commit();
  }
  return path;
}

SentenceModel load(const ModelShape& shape, std::size_t threads, Precision precision) {
  const Backend backend =
      take(Backend::open(settings().backend.value_or("cpu"), {take(make_thread_pool(threads))}));
  return take(SentenceModel::load_file(model_path(shape), {backend, precision}));
}

Contender scoring(std::string name, const SentenceModel& model, Kind kind) {
  struct State {
    Scorer scorer;
    ScoreCalls source;
    std::vector<ScoreCall> calls;
  };
  // Calls differ in their work, so a run is several: for typing, a whole clause.
  const std::size_t calls_per_run = kind == Kind::typing ? 12 : 4;
  const ScorerOptions options{.rules = kind == Kind::typing ? ScoreRules::typing() : ScoreRules()};
  const auto state = std::make_shared<State>(State{take(Scorer::create(model, options)),
                                                   ScoreCalls(kind, model.config().vocab_size),
                                                   std::vector<ScoreCall>(calls_per_run)});
  return {.name = std::move(name),
          .run =
              [state] {
                for (const ScoreCall& call : state->calls)
                  take(state->scorer.score(call.context, call.texts));
              },
          .before_run =
              [state] {
                for (ScoreCall& call : state->calls) call = state->source.next();
              },
          .repeats = static_cast<double>(calls_per_run)};
}

/// Loading, against reading the file into new memory, and into a buffer that is already in use.
Contest loading(const ModelShape& shape) {
#ifdef __GLIBC__
  // Otherwise the allocator learns to keep large blocks, and only the first turn gets new pages as a real
  // load does.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
  const std::string path = model_path(shape);
  const std::size_t size = InputFile(path).size();
  const auto read = [path, size] {
    const std::unique_ptr<std::byte[]> bytes(new std::byte[size]);
    InputFile(path).read_at(0, {bytes.get(), size});
  };
  const auto reread = [path, bytes = std::vector<std::byte>(size)]() mutable {
    InputFile(path).read_at(0, bytes);
  };
  return {.llmcore = {.run = [path] { take(SentenceModel::load_file(path)); }},
          .peers = {{"read", read}, {"read-warm", reread}}};
}

Contest threading(const ModelShape& shape, Kind kind) {
  return {.llmcore = scoring("", load(shape, 2, Precision::high), kind),
          .peers = {scoring("1-thread", load(shape, 1, Precision::high), kind)}};
}

}  // namespace

void add_cases() {
  const std::pair<std::string_view, Kind> kinds[] = {
      {"cached", Kind::cached}, {"uncached", Kind::uncached}, {"typing", Kind::typing}};
  for (const ModelShape& shape : model_shapes) {
    add_case(formatted("{}/load", shape.name), [&shape] { return loading(shape); });
    for (const auto& named_kind : kinds) {
      const std::string name = formatted("{}/{}", shape.name, named_kind.first);
      const Kind kind = named_kind.second;
      const auto alone = [&shape, kind](Precision precision) {
        return Contest{scoring("", load(shape, 1, precision), kind)};
      };
      add_case(name, [alone] { return alone(Precision::high); });
      add_case(name + "/fast", [alone] { return alone(Precision::fast); });
      add_case(name + "/2-threads", [&shape, kind] { return threading(shape, kind); });
    }
  }
}

}  // namespace llmcore::bench
