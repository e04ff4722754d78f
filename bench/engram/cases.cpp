
#include "base/error.hpp"
#include "engram/backend_name.hpp"
#include "engram/row_decoder.hpp"
#include "engram/workload.hpp"
#include "llmcore/engram/hasher.hpp"
#include "llmcore/engram/reader.hpp"
#include "support/contest.hpp"
#include "support/random_matrix.hpp"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace llmcore::bench {
namespace {

constexpr size_t batch_tokens = 2048;
constexpr size_t token_ids = plain::ids_per_token;

std::string backend() { return settings().backend.value_or("cpu"); }

/// Hashes varied tokens of DeepSeek's vocabulary, `step` of them a call.
Contest hash_contest(bool header_only, size_t step) {
  struct Data {
    std::vector<int32_t> token_map = std::vector<int32_t>(129'280),
                         tokens = std::vector<int32_t>(batch_tokens);
    std::vector<uint32_t> ids = std::vector<uint32_t>(batch_tokens * token_ids), plain_ids = ids;
    EngramLayout layout = deepseek_v41_engram;
  };
  const auto data = std::make_shared<Data>();
  test::Random random(1);
  for (int32_t& id : data->token_map) id = random.between(0, 99'091);
  for (int32_t& token : data->tokens) token = random.between(0, 129'279);
  data->layout.vocab_size = 129'280;
  data->layout.token_map = data->token_map;
  const EngramHasher hasher = take(header_only ? EngramHasher::create_header_only(data->layout)
                                               : EngramHasher::create(data->layout, backend()));

  const auto run = [=] {
    EngramHistory history;
    for (size_t i = 0; i < batch_tokens; i += step) {
      take(hasher.hash(history, {&data->tokens[i], step}, {&data->ids[i * token_ids], step * token_ids}));
    }
  };
  const auto run_plain = [=] {
    std::array<int32_t, 3> history{-1, -1, -1};
    for (size_t i = 0; i < batch_tokens; i += step) {
      plain::hash(data->layout, history, {&data->tokens[i], step}, &data->plain_ids[i * token_ids]);
    }
  };
  run_plain();
  return {.llmcore = {.run = run,
                      .error = [=] { return double(data->ids != data->plain_ids); },
                      .repeats = batch_tokens},
          .peers = {{.name = "plain", .run = run_plain, .repeats = batch_tokens}}};
}

/// Decodes one token's rows.
Contest decode_contest() {
  struct Data {
    std::vector<std::byte> rows = random_rows(token_ids);
    std::vector<float> values = std::vector<float>(token_ids * EngramRow::width), plain_values = values;
    engram::RowDecoder decoder{std::nullopt, EngramRow::width, engram::isa_of_backend(backend())};
  };
  const auto data = std::make_shared<Data>();
  const auto run = [=] {
    for (size_t i = 0; i < token_ids; ++i) {
      data->decoder.decode(&data->rows[i * EngramRow::bytes], &data->values[i * EngramRow::width]);
    }
  };
  const auto run_plain = [=] {
    for (size_t i = 0; i < token_ids; ++i) {
      plain::decode(&data->rows[i * EngramRow::bytes], &data->plain_values[i * EngramRow::width]);
    }
  };
  run_plain();
  const auto error = [=] { return double(test::first_difference(data->values, data->plain_values) >= 0); };
  return {.llmcore = {.run = run, .error = error, .repeats = token_ids},
          .peers = {{.name = "plain", .run = run_plain, .repeats = token_ids}}};
}

/// The rows that the next run reads. Cold rows are new each time; warm ones rotate through a cached set.
class Rows {
 public:
  Rows(size_t tokens, size_t layers, bool cold)
      : values(tokens * layers * plain::columns * EngramRow::width),
        tokens_(tokens),
        layers_(layers),
        cold_(cold) {
    fixture.make_cold({});
    for (uint64_t seed = 0; !cold && seed < warm_sets(); ++seed) {
      plain::read_only(fixture.descriptor(), fixture.offsets_of(fixture.random_ids(tokens, seed), layers),
                       true);
    }
  }

  void move_on() {
    ++turn_;
    ids = fixture.random_ids(tokens_, cold_ ? turn_ : turn_ % warm_sets());
    offsets = fixture.offsets_of(ids, layers_);
    if (cold_) fixture.make_cold(offsets);
  }
  double error() const { return fixture.share_wrong(ids, layers_, values); }

  const TableFixture& fixture = TableFixture::get();
  std::vector<uint32_t> ids;
  std::vector<uint64_t> offsets;
  std::vector<float> values;

 private:
  size_t warm_sets() const { return std::max<size_t>(2, 512 / tokens_); }

  size_t tokens_, layers_;
  bool cold_;
  uint64_t turn_ = 0;
};

Contest read_contest(const std::shared_ptr<Rows>& rows, bool cold, std::function<void()> run,
                     std::function<void()> run_plain) {
  const auto move_on = [=] { rows->move_on(); };
  const auto error = [=] { return rows->error(); };
  const auto run_floor = [=] { plain::read_only(rows->fixture.descriptor(), rows->offsets, cold); };
  return {.llmcore = {.run = std::move(run), .error = error, .before_run = move_on},
          .peers = {{.name = "plain", .run = std::move(run_plain), .error = error, .before_run = move_on},
                    {.name = "floor", .run = run_floor, .before_run = move_on}},
          .items = static_cast<double>(rows->values.size()) / EngramRow::width,
          .least_turns = 5};
}

/// From starting a token's 48 rows to having them all.
Contest token_contest(EngramIo io) {
  const bool cold = io != EngramIo::page_cache;
  const auto rows = std::make_shared<Rows>(1, 2, cold);
  const auto reader =
      std::make_shared<EngramReader>(take(EngramReader::create(rows->fixture.open(io), plain::columns)));
  const auto plain_reader = std::make_shared<plain::Reader>(rows->fixture.plain_tables());
  const auto run = [=] {
    take(reader->start(rows->ids, rows->values));
    take(reader->wait_all());
  };
  return read_contest(rows, cold, run, [=] { plain_reader->read(rows->ids.data(), rows->values.data()); });
}

/// One layer's rows for a prompt.
Contest batch_contest(EngramIo io) {
  const bool cold = io != EngramIo::page_cache;
  const auto rows = std::make_shared<Rows>(batch_tokens, 1, cold);
  const EngramTable table = rows->fixture.open(io)[0];
  const auto pool = take(make_thread_pool());
  const auto run = [=] {
    take(table.read_batch(rows->ids, {batch_tokens, plain::columns, token_ids}, rows->values, pool.get()));
  };
  const auto run_plain = [=] {
    plain::read_batch(rows->fixture.plain_tables()[0], rows->ids, rows->values.data());
  };
  return read_contest(rows, cold, run, run_plain);
}

/// The heap that a batch takes, which a table keeps for the next. Rows of one value and few distinct ids
/// keep the output and the time of a long prompt small; the scratch depends on neither.
void add_scratch_figures([[maybe_unused]] Contest& contest) {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
  const auto heap_bytes = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  EngramTableSource source = TableFixture::get().open(EngramIo::direct)[0].source();
  source.width = 1;
  source.format = numbers::f16;
  for (const size_t tokens : {2048, 200'000}) {
    std::vector<uint32_t> ids(tokens * plain::columns);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 101;
    std::vector<float> values(ids.size());
    const EngramTable table = take(EngramTable::open(source));
    const double before = heap_bytes();
    take(table.read_batch(ids, {tokens, plain::columns, plain::columns}, values));
    const double kibibytes = (heap_bytes() - before) / 1024;
    contest.figures[formatted("scratch_kib_{}", tokens)] = kibibytes;
  }
#endif
}

}  // namespace

void add_cases() {
  add_case("hash", [] { return hash_contest(false, batch_tokens); });
  add_case("hash/one-token", [] { return hash_contest(false, 1); });
  add_case("hash/header-only", [] { return hash_contest(true, batch_tokens); });
  add_case("hash/header-only/one-token", [] { return hash_contest(true, 1); });
  add_case("decode", decode_contest);
  add_case("token/warm", [] { return token_contest(EngramIo::page_cache); });
  add_case("token/cold", [] { return token_contest(EngramIo::direct); });
  add_case("token/cold/pread", [] { return token_contest(EngramIo::pread); });
  add_case("batch/warm", [] { return batch_contest(EngramIo::page_cache); });
  add_case("batch/cold", [] {
    Contest contest = batch_contest(EngramIo::direct);
    add_scratch_figures(contest);
    return contest;
  });
  add_case("batch/cold/pread", [] { return batch_contest(EngramIo::pread); });
}

}  // namespace llmcore::bench
