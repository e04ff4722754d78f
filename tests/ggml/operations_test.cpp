// Graphs on the plug-in's weights, against ggml's own results on the same values in F32.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <limits>

#include "host.hpp"

namespace llmcore::test {
namespace {

/// One rounding of Gaussian inputs to 8 bits errs by 0.5 to 0.7%.
constexpr double product_error = 0.01;
constexpr double layer_error = 0.02;

std::vector<float> expected_of(std::vector<Stored> weights, const Session::Build& build) {
  for (Stored& each : weights) each = each.decoded();
  return Session(Model(weights, plain_memory()), build).run(1);
}

/// The bits may not depend on the threads, which change between runs of one graph.
void expect_right(const std::vector<Stored>& weights, double bound, const Session::Build& build) {
  const std::vector<float> expected = expected_of(weights, build);
  const Model model(weights, plugin_memory());
  Session session(model, build);
  const std::vector<float> actual = session.run(1);
  EXPECT_LE(relative_error(actual, expected), bound);
  for (const int threads : {7, 2}) EXPECT_EQ(session.run(threads), actual) << threads << " threads";
  session.observe_nodes();
  EXPECT_LE(relative_error(session.run(2), expected), bound);
}

Session::Build product_of(std::int64_t tokens) {
  return [=](ggml_context* c, Session& s, const Model& w) {
    return ggml_mul_mat(c, w[0], s.input(w[0]->ne[0], tokens));
  };
}

/// As llama.cpp asks when it loads a weight.
bool is_taken(ggml_type type, ggml_op op, const char* name = "weight", std::int64_t experts = 1) {
  const ggml_context_ptr context = make_context();
  ggml_context* c = context.get();
  ggml_tensor* weight = ggml_set_name(ggml_new_tensor_3d(c, type, 2048, 2048, experts), name);
  const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(plugin_memory(), 0));
  weight->buffer = empty.get();
  ggml_tensor* input = ggml_new_tensor_3d(c, GGML_TYPE_F32, 2048, 2, experts);
  ggml_tensor* ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, 2, experts);
  return ggml_backend_dev_supports_op(cpu(), op == GGML_OP_MUL_MAT ? ggml_mul_mat(c, weight, input)
                                             : op == GGML_OP_MUL_MAT_ID
                                                 ? ggml_mul_mat_id(c, weight, input, ids)
                                             : op == GGML_OP_GET_ROWS ? ggml_get_rows(c, weight, ids)
                                                                      : ggml_scale(c, weight, 2));
}

/// Those that llama-quantize writes.
std::vector<ggml_type> weight_types() {
  std::vector<ggml_type> types;
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    const ggml_type_traits& traits = *ggml_get_type_traits(type);
    if (traits.to_float && type != GGML_TYPE_Q8_1 && type != GGML_TYPE_Q8_K) types.push_back(type);
  }
  return types;
}

using EachType = testing::TestWithParam<ggml_type>;
INSTANTIATE_TEST_SUITE_P(Ggml, EachType, testing::ValuesIn(weight_types()),
                         [](const auto& each) { return ggml_type_name(each.param); });

/// What a query adds to its score of a slot.
using Mask = std::function<float(int query, int slot)>;
constexpr float unseen = -std::numeric_limits<float>::infinity();

/// Two layers of 6 heads of 64, on 2 key heads and 700 slots. The first one's queries come from a product.
Session::Build attention_of(int queries, const Mask& mask, float cap = 0) {
  return [=](ggml_context* c, Session& s, const Model& w) {
    std::vector<float> biases;
    for (int i = 0; i < queries * 700; ++i) biases.push_back(mask(i / 700, i % 700));
    ggml_tensor* shared = ggml_cast(c, s.floats(700, std::move(biases)), GGML_TYPE_F16);
    const auto cache = [&] {
      return ggml_permute(c, ggml_cast(c, s.input(64, 2, 700), GGML_TYPE_F16), 0, 2, 1, 3);
    };
    ggml_tensor* x = ggml_reshape_3d(c, ggml_mul_mat(c, w[0], s.input(64, queries)), 64, 6, queries);
    for (int layer = 0; layer < 2; ++layer) {
      ggml_tensor* keys = cache();
      x = ggml_flash_attn_ext(c, ggml_permute(c, x, 0, 2, 1, 3), keys, cache(), shared, 0.125F, 0, cap);
    }
    return x;
  };
}

TEST(Attention, FollowsEveryKindOfMask) {
  const Mask runs[] = {[](int query, int slot) { return slot <= 600 + query ? 0 : unseen; },
                       [](int query, int slot) { return slot >= 90 && slot <= 300 + query ? 0 : unseen; },
                       [](int query, int slot) { return slot >= query && slot < query + 40 ? 0 : unseen; }};
  const Mask others[] = {[](int query, int slot) { return slot % 3 == query % 3 ? 0 : unseen; },
                         [](int query, int slot) { return slot <= 50 + query ? -0.125F * slot : unseen; }};
  const std::vector<Stored> weights{Stored(GGML_TYPE_F16, 64, 384)};
  const Model model(weights, plugin_memory());
  for (const int queries : {1, 5, 70}) {
    SCOPED_TRACE(queries);
    for (const Mask& mask : runs) expect_right(weights, product_error, attention_of(queries, mask));
    // These stay with ggml, whose bits depend on the threads.
    for (const Session::Build& build : {attention_of(queries, others[0]), attention_of(queries, others[1]),
                                        attention_of(queries, runs[0], 0.5F)}) {
      EXPECT_LE(relative_error(Session(model, build).run(2), expected_of(weights, build)), product_error);
    }
  }
}

TEST_P(EachType, IsTakenIfItGrowsLittleOrWhenAsked) {
  const ggml_context_ptr context = make_context();
  ggml_tensor* weight = ggml_new_tensor_2d(context.get(), GetParam(), 2048, 2048);
  const bool grows_little =
      4 * ggml_backend_buft_get_alloc_size(plugin_memory(), weight) <= 5 * ggml_nbytes(weight);
  EXPECT_EQ(is_taken(GetParam(), GGML_OP_MUL_MAT), grows_little);
  ::setenv("LLMCORE_GGML_GROW", "1", 1);
  EXPECT_TRUE(is_taken(GetParam(), GGML_OP_MUL_MAT));
  ::unsetenv("LLMCORE_GGML_GROW");
}

TEST_P(EachType, MultipliesOddShapes) {
  const std::int64_t block = ggml_blck_size(GetParam());
  const Stored weights(GetParam(), block == 1 ? 172 : 3 * block, 77);
  for (const std::int64_t tokens : {1, 2, 7, 67}) {
    SCOPED_TRACE(tokens);
    expect_right({weights}, product_error, product_of(tokens));
  }
}

TEST_P(EachType, MultipliesExperts) {
  const Stored weights(GetParam(), 256, 19, 5);
  for (const std::int64_t inputs : {1, 2}) {
    expect_right({weights}, product_error, [=](ggml_context* c, Session& s, const Model& w) {
      // The best two of each token's three, as a router leaves them.
      ggml_tensor* ranked = s.ids(3, {4, 0, 1, 0, 4, 2, 2, 4, 3, 4, 1, 0});
      return ggml_mul_mat_id(c, w[0], s.input(256, inputs, 4),
                             ggml_view_2d(c, ranked, 2, 4, ranked->nb[1], 0));
    });
  }
}

TEST_P(EachType, LooksUpExactRows) {
  expect_right({Stored(GetParam(), 256, 37)}, 0, [](ggml_context* c, Session& s, const Model& w) {
    return ggml_get_rows(c, w[0], s.ids(5, {36, 0, 17, 17, 32}));
  });
}

TEST(Choice, TakesProductsAndTheEmbeddingAlone) {
  for (const ggml_type type :
       {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, GGML_TYPE_IQ4_XS}) {
    EXPECT_TRUE(is_taken(type, GGML_OP_MUL_MAT));
    EXPECT_TRUE(is_taken(type, GGML_OP_MUL_MAT_ID, "weight", 4));
    EXPECT_TRUE(is_taken(type, GGML_OP_GET_ROWS, "token_embd.weight"));
    EXPECT_FALSE(is_taken(type, GGML_OP_GET_ROWS, "per_layer_token_embd.weight"));
    EXPECT_FALSE(is_taken(type, GGML_OP_MUL_MAT, "weight", 4));
  }
  EXPECT_FALSE(is_taken(GGML_TYPE_F32, GGML_OP_MUL_MAT));
  EXPECT_FALSE(is_taken(GGML_TYPE_F16, GGML_OP_SCALE));
}

TEST(Product, TakesOneRowAndInputsWithGapsOrMoreAxes) {
  expect_right({Stored(GGML_TYPE_Q4_0, 32, 1)}, product_error, product_of(200));
  expect_right({Stored(GGML_TYPE_Q4_0, 64, 40)}, product_error,
               [](ggml_context* c, Session& s, const Model& w) {
                 ggml_tensor* wide = s.input(100, 3, 5);
                 return ggml_mul_mat(
                     c, w[0], ggml_view_3d(c, wide, 64, 3, 5, wide->nb[1], wide->nb[2], 7 * sizeof(float)));
               });
}

TEST(Product, GivesZerosForNoExpert) {
  const Model model({Stored(GGML_TYPE_Q8_0, 64, 10, 3)}, plugin_memory());
  const auto with_ids = [&](std::vector<std::int32_t> ids) {
    return Session(model,
                   [&](ggml_context* c, Session& s, const Model& w) {
                     ggml_tensor* input = s.input(64, 1, 2);
                     return ggml_mul_mat_id(c, w[0], input, s.ids(2, ids));
                   })
        .run(2);
  };
  std::vector<float> expected = with_ids({2, 0, 0, 1});
  std::fill_n(expected.begin() + 10, 20, 0.0F);
  EXPECT_EQ(with_ids({2, -1, -1, 1}), expected);
}

std::vector<Stored> feed_forward(ggml_type gate, ggml_type up, std::int64_t experts = 1) {
  return {Stored(gate, 256, 288, experts, 1), Stored(up, 256, 288, experts, 2),
          Stored(GGML_TYPE_Q8_0, 288, 256, experts, 3)};
}

TEST(Fusion, KeepsLayersRight) {
  for (const ggml_glu_op gating :
       {GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_REGLU}) {
    for (const ggml_type up_type : {GGML_TYPE_Q4_K, GGML_TYPE_Q5_0, GGML_TYPE_F16}) {
      for (const std::int64_t tokens : {1, 21}) {
        SCOPED_TRACE(testing::Message() << gating << " " << up_type << " " << tokens);
        expect_right(feed_forward(GGML_TYPE_Q4_K, up_type), layer_error,
                     [=](ggml_context* c, Session& s, const Model& w) {
                       ggml_tensor* state = s.input(256, tokens);
                       for (const bool up_first : {false, true, false}) {
                         ggml_tensor* normal = ggml_rms_norm(c, state, 1e-5F);
                         ggml_tensor* up = ggml_mul_mat(c, w[1], normal);
                         ggml_tensor* hidden = ggml_glu_split(c, ggml_mul_mat(c, w[0], normal),
                                                              up_first ? s.now(up) : up, gating);
                         state = ggml_add(c, ggml_mul_mat(c, w[2], hidden), state);
                       }
                       return state;
                     });
      }
    }
  }
}

TEST(Fusion, KeepsExpertsRight) {
  expect_right(feed_forward(GGML_TYPE_Q4_K, GGML_TYPE_Q4_K, 4), layer_error,
               [](ggml_context* c, Session& s, const Model& w) {
                 ggml_tensor* ids = s.ids(2, {3, 0, 1, 3, 0, 2});
                 ggml_tensor* normal = ggml_rms_norm(c, s.input(256, 1, 3), 1e-5F);
                 ggml_tensor* hidden = ggml_swiglu_split(c, ggml_mul_mat_id(c, w[0], normal, ids),
                                                         ggml_mul_mat_id(c, w[1], normal, ids));
                 return ggml_mul_mat_id(c, w[2], hidden, ids);
               });
}

TEST(Fusion, SurvivesAnOutputInTheInputsMemory) {
  const std::vector<Stored> weights{Stored(GGML_TYPE_Q4_0, 256, 256, 1, 1),
                                    Stored(GGML_TYPE_Q4_0, 256, 256, 1, 2)};
  const Session::Build build = [](ggml_context* c, Session& s, const Model& w) {
    ggml_tensor* input = s.input(256, 40);
    return ggml_swiglu_split(c, ggml_mul_mat(c, w[0], input), ggml_mul_mat(c, w[1], input));
  };
  ggml_tensor* output = nullptr;
  const Model model(weights, plugin_memory());
  const Session placed(model,
                       [&](ggml_context* c, Session& s, const Model& w) { return output = build(c, s, w); });
  ASSERT_EQ(output->data, output->src[0]->src[1]->data);
  expect_right(weights, layer_error, build);
}

TEST(Fusion, WritesResultsThatOthersRead) {
  expect_right(feed_forward(GGML_TYPE_Q4_0, GGML_TYPE_Q6_K), layer_error,
               [](ggml_context* c, Session& s, const Model& w) {
                 ggml_tensor* input = s.input(256, 5);
                 ggml_tensor* gate = ggml_mul_mat(c, w[0], input);
                 ggml_tensor* hidden =
                     ggml_add(c, ggml_swiglu_split(c, gate, ggml_mul_mat(c, w[1], input)), gate);
                 ggml_tensor* down = ggml_mul_mat(c, w[2], hidden);
                 return ggml_sub(c, ggml_scale(c, ggml_add(c, down, input), 0.5F), down);
               });
}

TEST(Fusion, AddsBiasesAndLeavesOtherBroadcasts) {
  for (const auto& [width, height] : {std::pair{40, 1}, {40, 6}, {40, 3}, {1, 6}, {20, 1}}) {
    expect_right({Stored(GGML_TYPE_Q4_0, 64, 40)}, product_error,
                 [width = width, height = height](ggml_context* c, Session& s, const Model& w) {
                   ggml_tensor* product = ggml_mul_mat(c, w[0], s.input(64, 6));
                   return ggml_add(c, product, s.input(width, height));
                 });
  }
}

TEST(Contexts, RunAtOnceOnTwoModels) {
  const Model models[] = {{{Stored(GGML_TYPE_Q4_0, 256, 200)}, plugin_memory()},
                          {{Stored(GGML_TYPE_Q6_K, 512, 90)}, plugin_memory()}};
  std::vector<std::future<bool>> same;
  for (int i = 0; i < 4; ++i) {
    const Model& model = models[i % 2];
    same.push_back(
        std::async(std::launch::async, [&model, i, alone = Session(model, product_of(1 + 9 * i)).run(1)] {
          Session session(model, product_of(1 + 9 * i));
          for (int run = 0; run < 20; ++run) {
            if (session.run(1 + run % 2) != alone) return false;
          }
          return true;
        }));
  }
  for (auto& each : same) EXPECT_TRUE(each.get());
}

/// Loads weights while their file is open, as llama.cpp does.
class FromFile : public testing::Test {
 protected:
  FromFile() {
    plain.save(path);
    const std::ifstream open(path);
    model = std::make_unique<Model>(weights, plugin_memory());
  }
  ~FromFile() override { std::remove(path.c_str()); }

  static ggml_tensor* product_of_view(ggml_context* c, Session& s, const Model& w) {
    return ggml_mul_mat(c, ggml_view_2d(c, w[0], 256, 9, w[0]->nb[1], 5 * w[0]->nb[1]), s.input(256, 3));
  }

  const std::string path = testing::TempDir() + "llmcore-ggml-" + std::to_string(::getpid()) + ".gguf";
  const std::vector<Stored> weights{Stored(GGML_TYPE_Q4_K, 256, 40)};
  const Model plain{weights, plain_memory()};
  std::unique_ptr<Model> model;
};

TEST_F(FromFile, GivesStoredBytesBack) {
  std::vector<char> bytes(weights[0].bytes.size() - 300);
  ggml_backend_tensor_get((*model)[0], bytes.data(), 200, bytes.size());
  EXPECT_TRUE(std::equal(bytes.begin(), bytes.end(), weights[0].bytes.begin() + 200));
}

TEST_F(FromFile, LeavesOtherUsesToGgml) {
  const Session::Build uses[] = {
      product_of_view,
      [](ggml_context* c, Session&, const Model& w) { return ggml_cast(c, w[0], GGML_TYPE_F32); },
      [](ggml_context* c, Session& s, const Model& w) {
        return ggml_mul_mat(c, w[0], ggml_permute(c, s.input(256, 2, 3), 0, 2, 1, 3));
      }};
  for (const Session::Build& use : uses) EXPECT_EQ(Session(*model, use).run(2), Session(plain, use).run(2));
}

TEST_F(FromFile, FindsAWeightThatHasAScale) {
  const Stored scale = Stored(GGML_TYPE_F16, 1, 1).decoded();
  const Model scaled({weights[0], scale}, plain_memory());
  ggml_set_name(scaled[1], "0.scale");
  scaled.save(path);
  EXPECT_EQ(Session(*model, product_of_view).run(1), Session(plain, product_of_view).run(1));
}

TEST_F(FromFile, RefusesAFileThatWasReplaced) {
  Model({Stored(GGML_TYPE_Q4_K, 256, 40, 1, 2)}, plain_memory()).save(path);
  EXPECT_THROW(Session(*model, product_of_view).run(1), std::runtime_error);
}

}  // namespace
}  // namespace llmcore::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // Twice, as some of llama.cpp's options make it.
  ggml_backend_load_all();
  ggml_backend_load_all();
  return RUN_ALL_TESTS();
}
