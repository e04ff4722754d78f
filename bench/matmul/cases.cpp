// Products of a 4096 x 4096 matrix beside ggml and ik_llama.cpp, at `fast` unless a case says `high`. A full
// run adds other shapes, two threads, layouts read from JSON, and further formats.

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/layouts.hpp"
#include "matmul/workload.hpp"

namespace llmcore::bench {
namespace {

constexpr std::size_t side = 4096;
constexpr std::size_t vocabulary = 128256;
constexpr std::size_t prompt = 512;
constexpr std::size_t batches[] = {1, 8, 32, prompt};
constexpr std::pair<std::size_t, std::size_t> other_shapes[] = {{14336, 4096}, {768, 2048}, {1536, 576}};

/// The ten that people use most, and the two of 16 bits.
constexpr const char* common_formats[] = {"q4_0", "q8_0",   "q2_K",    "q3_K",  "q4_K", "q5_K",
                                          "q6_K", "iq4_xs", "iq2_xxs", "mxfp4", "f16",  "bf16"};
constexpr const char* rarer_formats[] = {"q4_1", "q5_0", "q5_1", "q1_0"};
/// The layouts that ggml multiplies with SIMD on every instruction set.
constexpr const char* tuned_formats[] = {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q1_0",
                                         "q2_K", "q3_K", "q4_K", "q5_K", "q6_K"};
constexpr const char* further_formats[] = {"iq1_s", "iq2_xxs", "iq3_s", "iq4_nl", "iq4_xs", "mxfp4",
                                           "nvfp4", "tq1_0",   "tq2_0", "f16",    "bf16",   "f32"};

struct Subject {
  std::string format;
  std::size_t rows = side;
  std::size_t columns = side;
  int threads = 1;

  bool operator==(const Subject&) const = default;
};

Backend open_backend(std::size_t threads) {
  return take(
      Backend::open(settings().backend.value_or("cpu"), {.executor = take(make_thread_pool(threads))}));
}

std::shared_ptr<const test::StoredMatrix> random_weights(const Format& format, std::size_t rows,
                                                         std::size_t columns) {
  auto stored = std::make_shared<test::StoredMatrix>(test::random_matrix(format, rows, columns, 1));
  // No quantizer writes the code -128, and ik_llama.cpp gets it wrong.
  if (format == layouts::q8_0) std::ranges::replace(stored->bytes, std::byte{0x80}, std::byte{0x81});
  return stored;
}

/// Every contender's copies of one subject, each made when a case first needs it.
class Copies {
 public:
  explicit Copies(Subject of) : subject(std::move(of)) {}

  const Subject subject;
  const Backend backend = open_backend(subject.threads);
  const std::shared_ptr<const test::StoredMatrix> stored =
      random_weights(take(Format::from_name(subject.format)), subject.rows, subject.columns);

  const std::shared_ptr<Rotation>& prepared() {
    if (!prepared_) prepared_ = prepare_copies(backend, *stored);
    return prepared_;
  }

  const std::shared_ptr<Rotation>& in_place() {
    if (!in_place_) in_place_ = copies_in_place(backend, *stored);
    return in_place_;
  }

  void add_peers(Contest& contest, const Workload& work, bool repacked) {
    auto& rotations = repacked ? repacked_peers_ : plain_peers_;
    if (!rotations) rotations = peer_copies(*stored, subject.threads, repacked);
    for (const PeerRotation& rotation : *rotations) contest.peers.push_back(rotation.contender(work));
  }

 private:
  std::shared_ptr<Rotation> prepared_;
  std::shared_ptr<Rotation> in_place_;
  std::optional<std::vector<PeerRotation>> plain_peers_;
  std::optional<std::vector<PeerRotation>> repacked_peers_;
};

/// Consecutive cases of a subject share its copies.
Copies& copies_for(const Subject& subject) {
  static std::optional<Copies> latest;
  if (!latest || latest->subject != subject) latest.emplace(subject);
  return *latest;
}

/// A prompt's product takes long enough to be steady.
void shorten_for(std::size_t batch, Contest& contest) {
  if (batch == prompt) contest.least_turns = settings().quick ? 2 : 5;
}

Contest prepared_product(const Subject& subject, std::size_t batch, Precision precision = Precision::fast) {
  Copies& copies = copies_for(subject);
  const Workload work(copies.stored, batch);
  Contest contest{.llmcore = llmcore_product(copies.backend, copies.prepared(), work, precision),
                  .threaded = subject.threads > 1};
  for (const bool repacked : {false, true}) copies.add_peers(contest, work, repacked);
  shorten_for(batch, contest);
  if (batch == 1 && subject.threads == 1) {
    const auto bytes = static_cast<double>(copies.stored->bytes.size());
    contest.peers.push_back(read_peer(copies.stored->bytes.size()));
    contest.figures["prepare_GB_per_s"] = bytes / seconds_to_prepare(copies.backend, *copies.stored) / 1e9;
    contest.figures["prepared_size"] =
        static_cast<double>(copies.prepared()->matrices[0].owned_bytes()) / bytes;
  }
  return contest;
}

Contest product_in_place(const std::string& format, std::size_t batch) {
  Copies& copies = copies_for({format});
  const Workload work(copies.stored, batch);
  Contest contest{.llmcore = llmcore_product(copies.backend, copies.in_place(), work)};
  copies.add_peers(contest, work, false);
  shorten_for(batch, contest);
  return contest;
}

/// The peers have no q8_2f, so they multiply their own 8-bit format.
Contest vocabulary_head() {
  Copies theirs({.format = "q8_0", .rows = vocabulary});
  const Workload work(random_weights(layouts::q8_2f, vocabulary, side), 1);
  Contest contest{.llmcore =
                      llmcore_product(theirs.backend, prepare_copies(theirs.backend, *work.stored), work)};
  for (const bool repacked : {false, true}) theirs.add_peers(contest, {theirs.stored, 1}, repacked);
  contest.peers.push_back(read_peer(work.stored->bytes.size()));
  return contest;
}

Contest layout_from_file(const std::string& format) {
  Copies& constant = copies_for({format});
  const Format read = take(layout_from_json(take(layout_to_json(constant.stored->format))));
  const Workload work(random_weights(read, side, side), 1);
  Contender peer = llmcore_product(constant.backend, constant.prepared(), {constant.stored, 1});
  peer.name = "constant";
  return {.llmcore = llmcore_product(constant.backend, prepare_copies(constant.backend, *work.stored), work),
          .peers = {peer}};
}

void add_batches(const Subject& subject, std::string_view suffix) {
  for (const std::size_t batch : batches) {
    add_case(formatted("{}/{}{}", subject.format, batch, suffix),
             [=] { return prepared_product(subject, batch); });
  }
}

void add_quick_cases() {
  for (const std::string format : common_formats) {
    add_batches({format}, "");
    add_case(format + "/512/high", [=] { return prepared_product({format}, prompt, Precision::high); });
    add_case(format + "/in-place", [=] { return product_in_place(format, 1); });
    add_case(format + "/in-place/512", [=] { return product_in_place(format, prompt); });
  }
  for (const std::string format : rarer_formats) {
    add_batches({format}, "");
    add_case(format + "/in-place", [=] { return product_in_place(format, 1); });
  }
  add_case("q8_2f/head", vocabulary_head);
}

}  // namespace

void add_cases() {
  add_quick_cases();
  if (settings().quick) return;
  for (const auto& [rows, columns] : other_shapes) {
    for (const char* format : common_formats) {
      if (columns % take(Format::from_name(format)).block_elements() == 0)
        add_batches({format, rows, columns}, formatted("/{}x{}", rows, columns));
    }
  }
  for (const char* format : tuned_formats) add_batches({.format = format, .threads = 2}, "/2-threads");
  for (const std::string format : tuned_formats)
    add_case(format + "/json", [=] { return layout_from_file(format); });
  for (const std::string format : further_formats) {
    for (const std::size_t batch : {1, 32})
      add_case(formatted("{}/{}/further", format, batch), [=] { return prepared_product({format}, batch); });
  }
}

}  // namespace llmcore::bench
