// Weights of several tensors, 4096 x 4096, each beside the block format of llmcore's own that it should keep
// up with. With --backend=vulkan or metal, only products of one vector are timed.

#include <cmath>
#include <memory>

#include "gpu/chain.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/contest.hpp"
#include "support/random_composite.hpp"

namespace llmcore::bench {
namespace {

using Streams = CompositePart::Streams;
using test::RandomComposite;

constexpr std::size_t side = 4096;
/// More than any cache holds.
constexpr std::size_t rotated_bytes = std::size_t{288} << 20;
constexpr NumberLayout nibble = numbers::unsigned_integer(4);

void add_group_terms(RandomComposite& weight, std::size_t group) {
  weight.view.scales =
      weight.filled({.number = numbers::f16, .tile_columns = group, .streams = Streams::columns});
  weight.view.zeros = weight.filled({.number = nibble, .tile_columns = group, .streams = Streams::columns});
}

template <std::size_t group, bool scatters>
void gptq(RandomComposite& weight) {
  if (scatters) weight.scatter_groups(group);
  weight.set_codes({.number = nibble}, true);
  add_group_terms(weight, scatters ? 1 : group);
  weight.view.zeros->word_addend = 0x11111111;
}

void awq(RandomComposite& weight) {
  weight.set_codes({.number = nibble, .streams = Streams::columns});
  add_group_terms(weight, 128);
  weight.view.codes.order = weight.view.zeros->order = {0, 4, 1, 5, 2, 6, 3, 7};
}

void compressed_int4(RandomComposite& weight) {
  weight.set_codes({.number = nibble});
  weight.view.scales = weight.filled({.number = numbers::bf16, .tile_columns = 128});
  weight.view.zeros =
      weight.filled({.number = nibble, .tile_columns = 128, .streams = Streams::columns}, true);
}

void mlx(RandomComposite& weight) {
  weight.set_codes({.number = nibble});
  weight.view.scales = weight.filled({.number = numbers::bf16, .tile_columns = 64});
  weight.view.minimums = weight.filled({.number = numbers::bf16, .tile_columns = 64});
}

void flat_book(RandomComposite& weight, std::span<const float> book) {
  weight.set_codes({.number = nibble,
                    .codebook = weight.kept(book),
                    .streams = Streams::flat,
                    .order = {1, 0, 3, 2, 5, 4, 7, 6}});
  weight.view.scales = weight.filled({.number = numbers::f32, .tile_columns = 64, .streams = Streams::flat});
}

void nf4(RandomComposite& weight) { flat_book(weight, {layouts::nf4.codebook.begin(), 16}); }
void random_book(RandomComposite& weight) { flat_book(weight, test::gaussian_values(16, 7)); }

void nested_nf4(RandomComposite& weight) {
  nf4(weight);
  weight.view.scales = weight.filled({.number = numbers::unsigned_integer(8),
                                      .codebook = weight.kept<float>(test::gaussian_values(256, 1)),
                                      .tile_columns = 64,
                                      .streams = Streams::flat});
  weight.view.outer_scales =
      weight.filled({.number = numbers::f32, .tile_columns = 64 * 256, .streams = Streams::flat});
}

void nvfp4(RandomComposite& weight) {
  weight.set_codes({.number = numbers::e2m1});
  weight.view.scales = weight.filled({.number = numbers::e4m3, .tile_columns = 16});
}

/// Gaussian weights, scaled so that the largest of a tile is about 448. They repeat, since rounding is slow.
void fp8(RandomComposite& weight) {
  std::vector<std::uint8_t> codes =
      test::nearest_codes(numbers::e4m3, test::gaussian_values(128 * side, 1, 110));
  codes.resize(side * side);
  for (std::size_t i = 128 * side; i < codes.size(); ++i) codes[i] = codes[i - 128 * side];
  weight.view.codes = {
      .bytes = weight.kept<std::uint8_t>(codes), .number = numbers::e4m3, .stream_stride = side};
  weight.view.scales = weight.filled({.number = numbers::f32, .tile_rows = 128, .tile_columns = 128});
}

struct Subject {
  const char* name;
  void (*describe)(RandomComposite&);
  const char* peer;
};

constexpr Subject subjects[] = {{"gptq", gptq<128, false>, "q4_1"},
                                {"gptq-g_idx", gptq<128, true>, "q4_1"},
                                {"gptq-g_idx-32", gptq<32, true>, "q4_1"},
                                {"awq", awq, "q4_1"},
                                {"ct-int4", compressed_int4, "q4_1"},
                                {"mlx-int4", mlx, "q4_1"},
                                {"nf4", nf4, "iq4_nl"},
                                {"nf4-nested", nested_nf4, "iq4_nl"},
                                {"random-book", random_book, "iq4_nl"},
                                {"nvfp4", nvfp4, "nvfp4"},
                                {"fp8", fp8, "q8_0"}};

const Backend& backend() {
  // Never destroyed: a driver may be gone by the time that static objects are.
  static const Backend& opened = *new Backend(take(Backend::open(settings().backend.value_or("cpu"))));
  return opened;
}

bool on_cpu() { return backend().info().name.starts_with("cpu"); }

std::vector<Matrix> copies_of(std::size_t bytes, const std::function<Result<Matrix>()>& prepare) {
  std::vector<Matrix> copies(rotated_bytes / bytes + 1);
  for (Matrix& copy : copies) copy = take(prepare());
  return copies;
}

/// A subject's copies and its peer's, which consecutive cases share.
struct Copies {
  explicit Copies(const Subject& of) : subject(of) { subject.describe(weight); }

  const std::vector<Matrix>& own() {
    if (own_.empty())
      own_ = copies_of(weight.stored_bytes(), [&] { return backend().prepare_composite(weight.view); });
    return own_;
  }

  const Subject& subject;
  RandomComposite weight{side, side};

 private:
  std::vector<Matrix> own_;
};

Copies& copies_for(const Subject& subject) {
  static auto& latest = *new std::optional<Copies>;
  if (!latest || &latest->subject != &subject) latest.emplace(subject);
  return *latest;
}

const std::vector<Matrix>& peer_copies(const std::string& format) {
  static auto& made = *new std::map<std::string, std::vector<Matrix>>;
  if (made.contains(format)) return made.at(format);
  const test::StoredMatrix stored = test::random_matrix(take(Format::from_name(format)), side, side, 1);
  return made[format] = copies_of(stored.bytes.size(), [&] { return backend().prepare(stored.view()); });
}

/// A GPU runs many products at once, one after another since they share their output.
Contender products(std::string name, const std::vector<Matrix>& copies, const std::vector<float>& input,
                   Precision precision) {
  if (!on_cpu()) {
    constexpr std::size_t count = 2048;
    const auto chain = std::make_shared<Chain>(backend(), copies, input, ChainSetup{count, 1, true});
    for (double seconds = 0; seconds < 0.2;) seconds += seconds_of([&] { chain->run(); });
    return {.name = std::move(name), .run = [chain] { chain->run(); }, .repeats = count};
  }
  return {.name = std::move(name), .run = [=, output = input, turn = std::size_t{0}]() mutable {
            take(backend().matmul(copies[turn++ % copies.size()], input, output, precision));
          }};
}

Contest product_contest(const Subject& subject, std::size_t batch, Precision precision) {
  Copies& copies = copies_for(subject);
  const std::vector<float> input = test::gaussian_values(batch * side, 2);
  Contest contest{.llmcore = products("", copies.own(), input, precision)};
  contest.peers.push_back(products(subject.peer, peer_copies(subject.peer), input, precision));
  if (subject.describe == fp8 && batch > 1)
    contest.peers.push_back(products("bf16", peer_copies("bf16"), input, precision));
  contest.llmcore.error = [&copies, input, precision] {
    constexpr std::size_t rows = 128;
    std::vector<float> output(input.size());
    take(backend().matmul(copies.own()[0], input, output, precision));
    std::vector<float> weights(rows * side);
    take(decode_composite(copies.weight.view, weights, {0, rows}));
    std::vector<double> expected(rows);
    for (std::size_t i = 0; i < weights.size(); ++i)
      expected[i / side] += double{weights[i]} * input[i % side];
    return relative_error(std::span(output).first(rows), expected);
  };
  return contest;
}

Contest prepare_contest(const Subject& subject) {
  const RandomComposite& weight = copies_for(subject).weight;
  const auto bytes = static_cast<double>(weight.stored_bytes());
  const auto prepare = [&weight] { return take(backend().prepare_composite(weight.view)); };
  return {.llmcore = {.run = prepare},
          .items = bytes,
          .figures = {{"prepared_size", static_cast<double>(prepare().owned_bytes()) / bytes}}};
}

Contest decode_contest(const Subject& subject) {
  const RandomComposite& weight = copies_for(subject).weight;
  return {.llmcore = {.run =
                          [&weight, values = std::vector<float>(side * side)]() mutable {
                            take(backend().decode_composite(weight.view, values));
                          }},
          .items = side * side};
}

}  // namespace

void add_cases() {
  for (const Subject& subject : subjects) {
    const auto add = [&](const char* variant, std::size_t batch, Precision precision) {
      add_case(formatted("{}/{}", subject.name, variant),
               [=, &subject] { return product_contest(subject, batch, precision); });
    };
    add("1", 1, Precision::fast);
    if (!on_cpu()) continue;
    add("32", 32, Precision::fast);
    if (subject.peer != std::string_view("q4_1")) {
      add("1/high", 1, Precision::high);
      add("32/high", 32, Precision::high);
    }
    add_case(formatted("{}/prepare", subject.name), [&subject] { return prepare_contest(subject); });
    add_case(formatted("{}/decode", subject.name), [&subject] { return decode_contest(subject); });
  }
}

}  // namespace llmcore::bench
