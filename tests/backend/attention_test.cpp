// What prepares attention, and attention itself.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backend/fixture.hpp"
#include "llmcore/compute/split_attention.hpp"

namespace llmcore::test {
namespace {

constexpr CacheType cache_types[] = {CacheType::f32, CacheType::f16};

/// Numbers as the elements of a cache's buffer, and back.
Floats to_elements(const Floats& numbers, CacheType type) {
  if (type == CacheType::f32) return numbers;
  Floats elements;
  for (std::size_t i = 0; i < numbers.size(); i += 2) {
    elements.push_back(
        std::bit_cast<float>(float_to_f16(numbers[i]) | std::uint32_t{float_to_f16(numbers[i + 1])} << 16));
  }
  return elements;
}

Floats from_elements(const Floats& elements, CacheType type) {
  if (type == CacheType::f32) return elements;
  Floats numbers;
  for (const float element : elements) {
    for (const int shift : {0, 16})
      numbers.push_back(
          f16_to_float(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(element) >> shift)));
  }
  return numbers;
}

Doubles rotated(Doubles head, const Doubles& frequencies, RopePairing pairing, double position) {
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    double& x = head[pairing == RopePairing::halves ? i : 2 * i];
    double& y = head[pairing == RopePairing::halves ? i + frequencies.size() : 2 * i + 1];
    const double angle = position * frequencies[i];
    std::tie(x, y) =
        std::pair(x * std::cos(angle) - y * std::sin(angle), x * std::sin(angle) + y * std::cos(angle));
  }
  return head;
}

TEST_P(OnEveryBackend, HeadsAreNormalisedRotatedAndStored) {
  const Ids positions = {0, 1, 4097, 10'000'019, 7, 8};
  const Ids slots = {3, 0, 4, 1, -1, 5};
  constexpr std::size_t count = 6, cache_slots = 5;
  struct Case {
    Heads heads;
    std::size_t pairs;
    RopePairing pairing;
    bool normalised;
  };
  for (const Case& each :
       {Case{{4, 2, 8}, 4, RopePairing::neighbours, false}, Case{{2, 2, 128}, 64, RopePairing::halves, true},
        Case{{3, 1, 90}, 21, RopePairing::neighbours, true},
        Case{{1, 1, 300}, 75, RopePairing::halves, false}, Case{{2, 1, 2}, 0, RopePairing::halves, true}}) {
    const Heads heads = each.heads;
    const std::size_t query_width = heads.queries * heads.width, key_width = heads.keys * heads.width;
    Doubles frequencies(each.pairs);
    for (std::size_t i = 0; i < each.pairs; ++i)
      frequencies[i] = (i == 1 ? -7 : 1) * std::pow(5e5, -1.0 * i / each.pairs);
    const Floats queries = gaussian_values(count * query_width, 1);
    const Floats keys = gaussian_values(count * key_width, 2), values = gaussian_values(count * key_width, 3);
    const Floats query_gain = gaussian_values(heads.width, 4), key_gain = gaussian_values(heads.width, 5);
    const auto transformed = [&](const Floats& vectors, std::size_t head, std::size_t token,
                                 const Floats& gain) {
      const Doubles x = vector_at(vectors, head, heads.width);
      return rotated(each.normalised ? rms_normalized(x, gain, 0.01) : x, frequencies, each.pairing,
                     positions[token]);
    };
    ExpectedValues expected_queries;
    for (std::size_t i = 0; i < count * heads.queries; ++i) {
      for (const double x : transformed(queries, i, i / heads.queries, query_gain))
        expected_queries.push_back({x, 1e-5});
    }
    for (const CacheType type : cache_types) {
      SCOPED_TRACE(formatted("width {}, cache type {}", heads.width, static_cast<int>(type)));
      const Floats before(cache_slots * key_width, 2);
      ExpectedValues expected_keys(before.size(), {2, 0});
      Floats expected_values = before;
      for (std::size_t i = 0; i < 4 * heads.keys; ++i) {
        std::size_t at = slots[i / heads.keys] * key_width + i % heads.keys * heads.width;
        std::copy_n(&values[i * heads.width], heads.width, &expected_values[at]);
        for (const double x : transformed(keys, i, i / heads.keys, key_gain))
          expected_keys[at++] = {x, 1e-5 + (type == CacheType::f16 ? std::abs(x) / 2048 : 0)};
      }
      const Spaced turned = spaced(queries, query_width), alone = spaced(queries, query_width);
      const Spaced key_input = spaced(keys, key_width);
      const Spaced cached_keys = spaced(to_elements(before, type), slot_elements(heads, type));
      const Spaced cached_values = spaced(to_elements(before, type), slot_elements(heads, type));
      AttentionInputs op{.queries = alone.view, .count = count, .heads = heads, .epsilon = 0.01f};
      if (each.normalised)
        std::tie(op.query_gain, op.key_gain) = std::pair(buffer(query_gain), buffer(key_gain));
      if (each.pairs > 0)
        op.rope = {each.pairs, each.pairing, ids(rope_frequencies(frequencies)), ids(positions)};
      run(op);
      op.queries = turned.view;
      op.keys = key_input.view;
      op.values = buffer(values);
      op.cache = {cached_keys.view, cached_values.view, cache_slots, type};
      op.slots = ids(slots);
      run(op);
      EXPECT_TRUE(matches(read(alone), expected_queries));
      EXPECT_TRUE(matches(read(turned), expected_queries));
      EXPECT_TRUE(matches(from_elements(read(cached_keys), type), expected_keys));
      EXPECT_TRUE(same_bits(from_elements(read(cached_values), type),
                            from_elements(to_elements(expected_values, type), type)));
      EXPECT_TRUE(same_bits(read(key_input), keys));
    }
  }
}

TEST_P(OnEveryBackend, AnF16CacheRoundsToTheNearestEvenNumber) {
  const float infinity = HUGE_VALF, nan = std::nanf("");
  const Floats values = {1 + 0x1p-11f, 1 + 0x3p-11f, -65519, 65520, 0x1p-25f, -0x3p-25f, 0x7FFp-25f, nan};
  const Floats rounded = {1, 1 + 0x1p-9f, -65504, infinity, 0, -0x1p-23f, 0x1p-14f, nan};
  const KeyValueCache cache{zeros(4), zeros(4), 1, CacheType::f16};
  run(AttentionInputs{.keys = buffer(values),
                      .values = buffer(values),
                      .heads = {1, 1, 8},
                      .cache = cache,
                      .slots = ids({0})});
  EXPECT_TRUE(same_bits(from_elements(read(cache.keys), cache.type), rounded));
  EXPECT_TRUE(same_bits(from_elements(read(cache.values), cache.type), rounded));
}

/// Random queries, and a cache in which the last slot holds NaN and is on no path.
struct Scene {
  static constexpr std::size_t slots = 700;

  Scene(Heads all_heads, CacheType cache_type, Ids slot_list, Ids all_paths, float query_size = 1)
      : heads(all_heads),
        type(cache_type),
        list(std::move(slot_list)),
        paths(std::move(all_paths)),
        count(paths.size() / 3),
        width(heads.queries * heads.width),
        queries(gaussian_values(count * width, 2, query_size)),
        keys(cached(3)),
        values(cached(4)) {}

  Floats cached(std::uint32_t seed) const {
    Floats numbers = gaussian_values((slots - 1) * heads.keys * heads.width, seed);
    numbers.resize(slots * heads.keys * heads.width, std::nanf(""));
    return from_elements(to_elements(numbers, type), type);
  }

  Ids path(std::size_t query) const {
    Ids entries(paths[3 * query]);
    std::iota(entries.begin(), entries.end(), 0);
    for (std::int32_t entry = paths[3 * query + 1]; entry < paths[3 * query + 2]; ++entry)
      entries.push_back(entry);
    for (std::int32_t& entry : entries) entry = list.empty() ? entry : list[entry];
    return entries;
  }

  float scale() const { return 1 / std::sqrt(static_cast<float>(heads.width)); }

  ExpectedValues expected(double tolerance) const {
    ExpectedValues all;
    for (std::size_t query = 0; query < count; ++query) {
      const Ids seen = path(query);
      for (const double x : expected_attention(std::span(queries).subspan(query * width, width), keys, values,
                                               seen, heads, scale()))
        all.push_back({x, tolerance});
    }
    return all;
  }

  Heads heads;
  CacheType type;
  Ids list, paths;
  std::size_t count, width;
  Floats queries, keys, values;
};

/// The last `count` tokens of a sequence that lies in the cache in order.
Ids prompt_paths(std::int32_t length, std::int32_t count) {
  Ids paths;
  for (std::int32_t seen = length - count + 1; seen <= length; ++seen)
    paths.insert(paths.end(), {seen, 0, 0});
  return paths;
}

/// A context in scattered slots, with branches that leave it anywhere, short and long, and some strangers.
Scene tree_scene(Heads heads, CacheType type, std::int32_t context, std::size_t branches,
                 float query_size = 1) {
  Random random(context);
  Ids list, paths = prompt_paths(context, std::min(context, 3));
  const auto grow = [&](std::size_t more) {
    while (more-- > 0) list.push_back(random.between(0, Scene::slots - 2));
    return static_cast<std::int32_t>(list.size());
  };
  grow(context);
  for (std::size_t branch = 0; branch < branches; ++branch) {
    const std::int32_t shared = branch % 7 == 6 ? 0 : random.one_in(3) ? random.between(0, context) : context;
    const std::int32_t begin = grow(0);
    grow(random.one_in(4) ? random.below(200) : 0);
    for (std::size_t nodes = 1 + random.below(4); nodes > 0; --nodes)
      paths.insert(paths.end(), {shared, begin, grow(1 + random.below(3))});
    if (random.one_in(3)) paths.insert(paths.end(), {shared, begin, begin + 1});
  }
  return {heads, type, list, paths, query_size};
}

Attention attention_of(const Scene& scene, const OnEveryBackend& test) {
  const std::size_t elements = slot_elements(scene.heads, scene.type);
  return {.queries = test.spaced(scene.queries, scene.width).view,
          .output = test.zeros(scene.queries.size()),
          .count = scene.count,
          .heads = scene.heads,
          .scale = scene.scale(),
          .cache = {test.spaced(to_elements(scene.keys, scene.type), elements).view,
                    test.buffer(to_elements(scene.values, scene.type)), Scene::slots, scene.type},
          .slots = scene.list.empty() ? Buffer<std::int32_t>() : test.ids(scene.list),
          .paths = test.ids(scene.paths),
          .max_length = Scene::slots,
          .precision = Precision::exact};
}

TEST_P(OnEveryBackend, AttentionFollowsEachQuerysPath) {
  constexpr CacheType f32 = CacheType::f32, f16 = CacheType::f16;
  const Scene scenes[] = {
      tree_scene({3, 3, 1}, f32, 1, 5),
      tree_scene({7, 1, 3}, f32, 130, 14),
      tree_scene({2, 1, 10}, f16, 20, 40),
      tree_scene({2, 2, 56}, f32, 41, 8),
      tree_scene({8, 2, 64}, f16, 256, 6),
      tree_scene({2, 1, 150}, f16, 70, 3),
      tree_scene({1, 1, 1024}, f32, 5, 2),
      {{4, 1, 16}, f16, {}, prompt_paths(150, 150)},
      {{8, 2, 128}, f16, {}, prompt_paths(699, 1)},
      {{6, 2, 64}, f32, {}, prompt_paths(515, 8)},
      {{2, 1, 32}, f32, {}, {0, 0, 300, 0, 300, 301, 0, 400, 699, 5, 9, 11}},
  };
  for (const Scene& scene : scenes) {
    Attention op = attention_of(scene, *this);
    const Spaced output = spaced(Floats(scene.queries.size()), scene.width);
    op.output = output.view;
    ExpectedValues expected = scene.expected(1e-5);
    run(op);
    EXPECT_TRUE(matches(read(output), expected)) << scene.heads.width;
    op.precision = Precision::fast;
    for (Expected& value : expected) value.tolerance = 5e-3;
    run(op);
    EXPECT_TRUE(matches(read(output), expected)) << scene.heads.width << " fast";
  }
}

TEST_P(OnEveryBackend, AttentionTakesScoresBeyondTheRangeOfExp) {
  const Scene scene = tree_scene({2, 2, 64}, CacheType::f32, 300, 4, 60);
  const Attention op = attention_of(scene, *this);
  run(op);
  EXPECT_TRUE(matches(read(op.output), scene.expected(3e-4)));
}

TEST_P(OnEveryBackend, APathThatLeavesTheListOrTheCacheGivesNaN) {
  Ids list(200);
  std::iota(list.begin(), list.end(), 0);
  list[150] = Scene::slots;
  list[170] = -1;
  const Ids good = {150, 151, 160};
  for (const Ids& bad : {Ids{0, 0, 0},
                         {-1, 0, 0},
                         {201, 0, 0},
                         {151, 0, 0},
                         {1, 170, 171},
                         {130, 165, 175},
                         {1, 5, 4},
                         {1, -1, 4},
                         {1, 199, 201},
                         {1, 0, INT32_MAX},
                         {140, 0, 30},
                         {1, INT32_MIN, INT32_MAX}}) {
    Scene scene({2, 1, 16}, CacheType::f32, list, {good[0], good[1], good[2], good[0], good[1], good[2]});
    const ExpectedValues expected = scene.expected(1e-5);
    std::copy(bad.begin(), bad.end(), scene.paths.begin());
    Attention op = attention_of(scene, *this);
    op.max_length = 169;
    run(op);
    const Floats output = read(op.output);
    SCOPED_TRACE(testing::PrintToString(bad));
    EXPECT_TRUE(same_bits(std::span(output).first(32), Floats(32, std::nanf(""))));
    EXPECT_TRUE(matches(std::span(output).last(32), {expected.begin() + 32, expected.end()}));
  }
}

TEST_P(OnEveryBackend, AttentionHasTheSameBitsHoweverItIsAskedFor) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU promises the same bits";
  reopen(take(make_thread_pool(3)));
  for (const Scene& scene :
       {tree_scene({3, 1, 3}, CacheType::f32, 37, 50), tree_scene({2, 2, 56}, CacheType::f32, 120, 20),
        tree_scene({8, 2, 64}, CacheType::f16, 300, 20)}) {
    const Attention together = attention_of(scene, *this);
    run(together);
    const Floats expected = read(together.output);

    // Alone, with the whole path as the shared part.
    Attention op = together;
    const Buffer<float> output = zeros(expected.size());
    for (std::size_t query = 0; query < scene.count; ++query) {
      const Ids path = scene.path(query);
      op.queries = together.queries.view(query * together.queries.stride());
      op.output = output.view(query * scene.width);
      op.count = 1;
      op.slots = ids(path);
      op.paths = ids({static_cast<std::int32_t>(path.size()), 0, 0});
      run(op);
    }
    EXPECT_TRUE(same_bits(read(output), expected)) << scene.heads.width;

    for (const std::size_t count : {std::size_t{5}, scene.count}) {
      for (const std::size_t parts : {1, 2, 7}) {
        Floats on_host(count * scene.width);
        op = together;
        op.count = count;
        op.output = Buffer<float>::borrow(on_host);
        const SplitAttention split = take(SplitAttention::create(backend_, op));
        std::vector<std::byte> scratch(split.scratch_bytes(7) + 1, std::byte{0xFF});
        for (std::size_t part = parts; part-- > 0;)
          take(split.attend(part, parts, std::span(scratch).subspan(1)));
        for (std::size_t part = 0; part < parts; ++part)
          take(split.join(part, parts, std::span(scratch).subspan(1)));
        EXPECT_TRUE(same_bits(on_host, std::span(expected).first(on_host.size())))
            << count << " in " << parts;
      }
    }
  }
}

TEST_P(OnEveryBackend, AttentionIsCheckedWhenItIsRecorded) {
  const Scene scene({4, 2, 6}, CacheType::f16, {}, prompt_paths(3, 3));
  const Attention valid = attention_of(scene, *this);
  CommandList list = take(backend_.make_command_list());
  const auto refused = [&](auto change, const char* words) {
    Attention op = valid;
    change(op);
    return fails_with(list.attend(op), ErrorCode::invalid_argument, words);
  };
  EXPECT_TRUE(succeeds(list.attend(valid)));
  EXPECT_TRUE(refused([](Attention& op) { op.heads.keys = 3; }, "4 query heads cannot share 3"));
  EXPECT_TRUE(refused([](Attention& op) { op.heads.width = 5; }, "even width"));
  EXPECT_TRUE(refused([](Attention& op) { ++op.cache.slots; }, "cached keys buffer has"));
  EXPECT_TRUE(refused([](Attention& op) { op.paths = op.paths.view(1); }, "paths buffer has"));
  EXPECT_TRUE(refused([](Attention& op) { op.max_length = 0; }, "max_length"));
  EXPECT_TRUE(refused([](Attention& op) { op.output = op.cache.values.view(600); }, "overlap"));
  EXPECT_TRUE(fails_with(list.rotate_and_store({.queries = valid.queries, .heads = valid.heads, .rope = {4}}),
                         ErrorCode::invalid_argument, "no 4 pairs"));
}

}  // namespace
}  // namespace llmcore::test
