// Uses every part of the library where a host makes that hard, and expects the bits of an ordinary call.
// Usage: awkward_host FIXTURES floats|exit|fork

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <llmcore/llmcore.hpp>
#include <thread>

#include "consumer/must.hpp"
#include "support/odd_float_environment.hpp"

namespace {

using namespace llmcore;

/// The bytes of all results. Nothing here computes with floats, so the host's settings can only act on the
/// library.
struct Results : std::string {
  void add(const auto& values) {
    append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]);
  }
};

void use_products(const std::string& fixtures, const std::shared_ptr<Executor>& executor, Results& results) {
  const auto file = must(GgufFile::open(fixtures + "/quant/random.gguf"));
  const auto backend = must(Backend::cpu({.executor = executor}));
  const MatrixView stored = must(file.matrix("output.weight"));
  std::vector<float> values(stored.rows * stored.columns), output(stored.rows * stored.rows);
  must(backend.decode(stored, values));
  results.add(values);
  for (const char* name : {"q4_0", "q6_K", "q8_row", "f16"}) {
    const Format format = must(Format::from_name(name));
    std::vector<std::byte> blocks(format.matrix_bytes(stored.rows, stored.columns).value());
    must(encode(format, stored.rows, stored.columns, values, blocks, executor.get()));
    results.add(blocks);
    const MatrixView view{format, stored.rows, stored.columns, blocks};
    for (const Matrix& matrix : {must(backend.prepare(view)), must(backend.in_place(view))}) {
      for (const Precision precision : {Precision::fast, Precision::high, Precision::exact}) {
        must(backend.matmul(matrix, values, output, precision));
        results.add(output);
      }
    }
  }
  results.add(Matrix().format().name());
  results.add(must(layout_to_json(must(layout_from_file(fixtures + "/quant/nf4.json")))));
}

void use_scorer(const std::string& fixtures, Results& results) {
  auto scorer = must(Scorer::create(must(SentenceModel::load_file(fixtures + "/scorer/demo.safetensors"))));
  results.add(must(scorer.score("It is hard to ", {"recognize speech", "wreck a beach"})));
}

void use_drafts(const std::shared_ptr<Executor>& executor, Results& results) {
  std::vector<std::int32_t> tokens(3000), walked(8);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<std::int32_t>(i * i / 7 % 23);
  auto builder = must(DraftBuilder::create({.vocab_size = 23, .executor = executor}));
  must(builder.add(tokens));
  const DraftTable table = must(builder.build());
  results.add(table.bytes());
  must(table.draft(tokens, walked));
  results.add(walked);
  auto memory = must(DraftMemory::create({.vocab_size = 23, .memory_limit = 1 << 16}));
  must(memory.remember({}, tokens));
  auto drafter = must(Drafter::create({.table = table, .tree = true, .memory = memory}));
  must(drafter.append(tokens));
  results.add(must(drafter.draft()).probabilities);
}

/// Keeps what owns threads from one use to the next.
struct Engine {
  explicit Engine(const std::string& folder, std::shared_ptr<Executor> threads)
      : fixtures(folder),
        executor(std::move(threads)),
        engram(must(EngramModel::open(fixtures + "/engram/tiny.gguf"))) {}

  void start_rows() {
    EngramHistory history;
    std::vector<std::uint32_t> row_ids(engram.layout().ids_per_token());
    must(engram.hasher().hash(history, std::array{38}, row_ids));
    must(reader.start(row_ids, rows));
  }

  Results use_everything() {
    Results results;
    start_rows();
    must(reader.wait_all());
    results.add(rows);
    use_products(fixtures, executor, results);
    use_scorer(fixtures, results);
    use_drafts(executor, results);
    return results;
  }

  std::string fixtures;
  std::shared_ptr<Executor> executor;
  EngramModel engram;
  std::vector<float> rows = std::vector<float>(engram.values_per_token());
  EngramReader reader = must(engram.make_reader());
};

/// A pool whose threads all have odd settings.
struct OddExecutor : Executor {
  std::size_t concurrency() const override { return pool->concurrency(); }
  void run(std::size_t count, Task task) override {
    pool->run(count, [&](std::size_t i) {
      const test::OddFloatEnvironment odd;
      task(i);
      require(odd.still_holds(), "a task changed its thread's settings");
    });
  }

  std::shared_ptr<Executor> pool = must(make_thread_pool(3));
};

std::optional<Engine> engine;
Results expected;

/// Made before all that the library keeps, and so destroyed after it.
struct LastUse {
  ~LastUse() {
    if (!is_wanted || engine->use_everything() == expected) return;
    std::fputs("the results differ in a destructor\n", stderr);
    std::_Exit(1);
  }
  bool is_wanted = false;
} at_exit;

}  // namespace

int main(int argc, char** argv) {
  require(argc == 3, "usage: awkward_host FIXTURES floats|exit|fork");
  const std::string_view mode = argv[2];
  expected = engine.emplace(argv[1], must(make_thread_pool(3))).use_everything();

  if (mode == "floats") {
    const test::OddFloatEnvironment odd;
    require(Engine(argv[1], std::make_shared<OddExecutor>()).use_everything() == expected,
            "the results differ");
    require(odd.still_holds(), "the host's settings changed");
  } else if (mode == "exit") {
    std::thread([] {
      thread_local const LastUse at_thread_exit{true};
      engine->use_everything();
    }).join();
    at_exit.is_wanted = true;
  } else {
#ifdef _WIN32
    std::puts("Skipped: Windows has no fork.");
#else
    // One child only returns from main, and the other goes on first.
    for (const bool goes_on : {false, true}) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // For the workers to fall asleep.
      if (fork() == 0) return goes_on && engine->use_everything() != expected;
      int status = 1;
      require(wait(&status) > 0 && status == 0, "a child failed");
    }
    require(engine->use_everything() == expected, "the results differ in the parent");
#endif
  }
}
