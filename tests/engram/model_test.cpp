#include "llmcore/engram/model.hpp"

#include <gtest/gtest.h>

#include <map>

#include "engram/owned_layout.hpp"
#include "engram/tiny_model.hpp"
#include "support/expect.hpp"
#include "support/gguf_builder.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

using Ids = std::vector<uint32_t>;
using Wide = std::vector<uint64_t>;

/// Metadata that a test can edit before it becomes a file.
class Keys {
 public:
  template <typename T>
  Keys& set(const std::string& key, const T& value) {
    writers_[key] = [=](GgufBuilder& builder, const std::string& prefix) {
      builder.key(prefix + key, value);
    };
    return *this;
  }
  Keys& erase(const std::string& key) {
    writers_.erase(key);
    return *this;
  }
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const auto& writer : writers_) names.push_back(writer.first);
    return names;
  }
  GgufBuilder builder(const std::string& architecture = "deepseek41", const std::string& prefix = "") const {
    GgufBuilder builder;
    builder.key("general.architecture", architecture);
    for (const auto& writer : writers_) writer.second(builder, prefix.empty() ? architecture + "." : prefix);
    return builder;
  }

 private:
  std::map<std::string, std::function<void(GgufBuilder&, const std::string&)>> writers_;
};

/// A table in an ordinary ggml type.
struct Tensor {
  Tensor(std::string_view format, uint32_t ggml_type, size_t rows, size_t width = 256)
      : matrix(random_matrix(take(Format::from_name(format)), rows, width, rows)), type(ggml_type) {}

  GgufBuilder add_to(GgufBuilder builder, std::string_view name) const {
    return builder.tensor(name, {matrix.columns, matrix.rows}, type, as_text(matrix.bytes));
  }
  uint32_t row_crc(size_t row) const {
    std::vector<float> values(matrix.columns);
    take(decode(matrix.view(), values, {row, row + 1}));
    return crc32(values);
  }

  StoredMatrix matrix;
  uint32_t type;
};

class EngramModelTest : public testing::Test {
 protected:
  Wide column_starts(bool across_layers) const {
    Wide starts;
    for (size_t i = 0; i < 48; ++i) {
      starts.push_back(i == 0 || (i == 24 && !across_layers) ? 0 : starts.back() + layout.moduli[i - 1]);
    }
    return starts;
  }

  Keys ds4_keys() const {
    return Keys()
        .set("engram.layer_ids", Ids{1, 14})
        .set("engram.encoding", std::string("e4m3_e8m0_32_row264"))
        .set("engram.rows", layout.rows)
        .set("engram.compressed_vocab_size", 48u)
        .set("engram.multipliers", layout.multipliers)
        .set("engram.primes", layout.moduli)
        .set("engram.token_map", Ids(layout.token_map.begin(), layout.token_map.end()))
        .set("engram.pad_id", 1u);
  }
  Keys engram_keys() const {
    return Keys()
        .set("engram.layer_ids", std::vector<int32_t>{1, 14})
        .set("engram.max_ngram_size", 4u)
        .set("engram.head_count", 8u)
        .set("engram.key_length", 256u)
        .set("engram.multipliers", layout.multipliers)
        .set("engram.primes", Wide(layout.moduli.begin(), layout.moduli.end()))
        .set("engram.offsets", column_starts(false))
        .set("engram.token_map", layout.token_map)
        .set("engram.pad_id", 1u);
  }
  Keys ple_keys() const {
    return Keys()
        .set("ple.layers", Ids{1, 14})
        .set("ple.ngram_size", 4u)
        .set("ple.heads_per_ngram", 8u)
        .set("embedding_length_per_layer_input", 256u)
        .set("ple.layer_multipliers", layout.multipliers)
        .set("ple.head_vocab_sizes", Wide(layout.moduli.begin(), layout.moduli.end()))
        .set("ple.head_offsets", column_starts(true))
        .set("engram.token_map", layout.token_map)
        .set("engram.pad_token_id", 2u);  // Maps to 1.
  }

  GgufBuilder with_packed_tables(GgufBuilder builder) const {
    return builder.tensor("blk.1.engram_embd.weight", {264, 294}, 24, tiny.table_bytes(0))
        .tensor("blk.14.engram_embd.weight", {264, 309}, 24, tiny.table_bytes(1));
  }
  GgufBuilder with_tables(const GgufBuilder& builder) const {
    return second.add_to(first.add_to(builder, "blk.1.engram_embd.weight"), "blk.14.engram_embd.weight");
  }
  GgufBuilder with_joint_table(const GgufBuilder& builder) const {
    return joint.add_to(builder, "per_layer_token_embd.weight");
  }
  Result<EngramModel> open(const GgufBuilder& builder) const {
    return EngramModel::open(folder.write("model.gguf", builder.bytes()));
  }

  /// Hashes and reads the golden case. `row_crc` takes a layer and a row.
  void expect_golden_case(const EngramModel& model,
                          const std::function<uint32_t(size_t, uint32_t)>& row_crc) const {
    EngramHistory history;
    Ids ids(40 * 48), expected;
    take(model.hasher().hash(history, tiny.golden.tokens, ids, tiny.golden.mask));
    ASSERT_EQ(ids, tiny.golden.row_ids);
    EXPECT_EQ(Ids(model.layer_ids().begin(), model.layer_ids().end()), (Ids{1, 14}));
    std::vector<float> values(40 * model.values_per_token());
    take(model.read(ids, values));
    for (size_t i = 0; i < ids.size(); ++i) expected.push_back(row_crc(i / 24 % 2, ids[i]));
    EXPECT_EQ(crcs_of(values, 256), expected);
  }

  TinyModel tiny;
  OwnedEngramLayout layout = engram::layout_from_json(tiny.json["layout"]);
  Tensor first{"q2_K", 10, 294}, second{"bf16", 30, 309}, joint{"iq4_nl", 20, 294 + 309 + 37};
  TemporaryFolder folder;
};

TEST_F(EngramModelTest, OpensTheConventionOfDs4) {
  const EngramModel model = take(EngramModel::open(tiny.path));
  expect_golden_case(model, [&](size_t layer, uint32_t row) { return tiny.row_crcs[layer][row]; });

  std::vector<uint16_t> bits;
  std::vector<float> values(model.values_per_token());
  for (const size_t position : tiny.json["value_positions"].integers<size_t>()) {
    take(model.read(std::span(tiny.golden.row_ids).subspan(48 * position, 48), values));
    for (const float value : values)
      bits.push_back(static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16));
  }
  EXPECT_EQ(bits, values_in<uint16_t>(contents_of(engram_fixture("tiny_values_bf16.bin"))));
  EXPECT_TRUE(fails_with(model.read(Ids(47), values), ErrorCode::invalid_argument, "48 row ids"));
  EXPECT_TRUE(fails_with(model.read(Ids(48, 294), values), ErrorCode::invalid_argument, "row 294"));
}

TEST_F(EngramModelTest, OpensATensorPerLayerInOrdinaryTypes) {
  expect_golden_case(take(open(with_tables(engram_keys().builder()))),
                     [&](size_t layer, uint32_t row) { return (layer == 0 ? first : second).row_crc(row); });
}

TEST_F(EngramModelTest, OpensOnePaddedTensorForAllLayersAndMapsThePad) {
  expect_golden_case(take(open(with_joint_table(ple_keys().builder()))),
                     [&](size_t layer, uint32_t row) { return joint.row_crc(layer * 294 + row); });
}

TEST_F(EngramModelTest, FindsTablesInOtherShardsFromAnyShard) {
  const std::string paths[] = {
      folder.write("m-00001-of-00003.gguf", engram_keys().builder().split(0, 3, 2).bytes()),
      folder.write("m-00002-of-00003.gguf",
                   second.add_to(GgufBuilder().split(1, 3, 2), "blk.14.engram_embd.weight").bytes()),
      folder.write("m-00003-of-00003.gguf",
                   first.add_to(GgufBuilder().split(2, 3, 2), "blk.1.engram_embd.weight").bytes()),
  };
  for (const std::string& path : paths) {
    expect_golden_case(take(EngramModel::open(path)), [&](size_t layer, uint32_t row) {
      return (layer == 0 ? first : second).row_crc(row);
    });
  }
  std::remove(paths[2].c_str());
  EXPECT_TRUE(fails_with(EngramModel::open(paths[0]), ErrorCode::not_found, "m-00003-of-00003.gguf"));
}

TEST_F(EngramModelTest, OpensQwenWithItsShapeAndEndOfText) {
  constexpr uint64_t m0 = 23703573157769, m1 = 20109073645365, m2 = 8052911324071, end = 248044;
  Keys keys;
  keys.set("ple.layers", Ids{1}).set("ple.ngram_size", 3u).set("ple.heads_per_ngram", 1u);
  keys.set("embedding_length_per_layer_input", 160u).set("ple.layer_multipliers", Wide{m0, m1, m2});
  keys.set("ple.head_vocab_sizes", Wide{101, 103}).set("ple.head_offsets", Wide{0, 101});
  keys.set("ple.eos_token_id", uint32_t{end}).set("ple.image_token_id", 248056u);
  const Tensor table("q8_0", 8, 256, 160);
  const auto open_qwen = [&] {
    return open(table.add_to(keys.builder("qwen4exp"), "per_layer_token_embd.weight"));
  };

  const EngramModel model = take(open_qwen());
  EXPECT_EQ(model.image_token(), 248056);
  EngramHistory history;
  Ids ids(8);
  take(model.hasher().hash(history, std::vector<int32_t>{5, 6, end, 248056}, ids));
  const Wide expected{(end * m0 ^ 6 * m1) % 101, 101 + (end * m0 ^ 6 * m1 ^ 5 * m2) % 103,
                      (248056 * m0 ^ end * m1) % 101, 101 + (248056 * m0 ^ end * m1 ^ end * m2) % 103};
  EXPECT_EQ(Wide(ids.begin() + 4, ids.end()), expected);
  std::vector<float> values(8 * 160);
  take(model.read(ids, values));
  EXPECT_EQ(crcs_of(values, 160)[7], table.row_crc(ids[7]));

  keys.set("vocab_size", 248320u);
  EXPECT_EQ(take(open_qwen()).layout().vocab_size, 248320u);
  keys.erase("ple.eos_token_id");
  EXPECT_TRUE(fails_with(open_qwen(), ErrorCode::not_found, "'qwen4exp.ple.eos_token_id'"));
}

TEST_F(EngramModelTest, NamesEachMissingKeyOfEachConvention) {
  for (const Keys& keys : {ds4_keys(), engram_keys(), ple_keys()}) {
    for (const std::string& name : keys.names()) {
      EXPECT_TRUE(fails_with(open(Keys(keys).erase(name).builder()), ErrorCode::not_found,
                             "lacks the key 'deepseek41." + name + "'"));
    }
  }
  EXPECT_TRUE(fails_with(open(Keys().builder()), ErrorCode::not_found, "no Engram layers"));
}

TEST_F(EngramModelTest, PointsOutTheWrongPrefix) {
  const auto model = open(with_tables(engram_keys().builder("deepseek41", "deepseek4.")));
  EXPECT_TRUE(fails_with(model, ErrorCode::not_found, "'deepseek41.engram.multipliers'"));
  EXPECT_TRUE(contains(model.error().message, "it has 'deepseek4.engram.layer_ids'"));
}

TEST_F(EngramModelTest, RefusesAnUnknownEncodingOrTypeByName) {
  for (Keys keys : {ds4_keys(), engram_keys(), ple_keys()}) {
    keys.set("engram.encoding", std::string("q4_k_row144"));
    EXPECT_TRUE(fails_with(open(keys.builder()), ErrorCode::unsupported, "'q4_k_row144'"));
  }
  joint.type = 199;
  EXPECT_TRUE(
      fails_with(open(with_joint_table(ple_keys().builder())), ErrorCode::unsupported, "unknown type 199"));
}

TEST_F(EngramModelTest, RefusesKeysAndTensorsThatDisagree) {
  const auto refused = [&](const GgufBuilder& builder, std::string_view part) {
    return fails_with(open(builder), ErrorCode::invalid_data, part);
  };
  ASSERT_TRUE(succeeds(open(with_packed_tables(ds4_keys().builder()))));
  EXPECT_TRUE(
      refused(with_packed_tables(ds4_keys().set("engram.rows", Ids{294, 310}).builder()), "rows[1] is 310"));
  EXPECT_TRUE(
      refused(with_packed_tables(ds4_keys().set("engram.primes", Ids{3}).builder()), "expected 48 items"));
  EXPECT_TRUE(refused(with_packed_tables(ds4_keys().set("engram.pad_id", 48u).builder()), "pad_id is 48"));
  EXPECT_TRUE(refused(with_packed_tables(ds4_keys().set("vocab_size", 65u).builder()), "token_map"));
  EXPECT_TRUE(refused(with_tables(ds4_keys().builder()), "expected type i8"));
  EXPECT_TRUE(
      refused(with_tables(engram_keys().set("engram.layer_ids", Ids{14, 14}).builder()), "more than once"));
  EXPECT_TRUE(
      refused(with_tables(engram_keys().set("engram.key_length", 128u).builder()), "rows of 128 elements"));
  EXPECT_TRUE(
      refused(with_tables(engram_keys().set("engram.head_count", 0u).builder()), "engram.head_count"));
  EXPECT_TRUE(
      refused(with_tables(engram_keys().set("engram.offsets", column_starts(true)).builder()), "column 24"));
  EXPECT_TRUE(
      refused(with_tables(engram_keys().set("engram.layer_ids", Ids{14, 1}).builder()), "expected 309 rows"));
  EXPECT_TRUE(refused(with_joint_table(ple_keys().set("ple.head_offsets", column_starts(false)).builder()),
                      "column 24"));
  EXPECT_TRUE(
      refused(with_joint_table(ple_keys().set("engram.pad_token_id", 64u).builder()), "pad_token_id"));
  EXPECT_TRUE(fails_with(open(ds4_keys().builder()), ErrorCode::not_found, "'blk.1.engram_embd.weight'"));

  const std::string cut = folder.write("cut.gguf", contents_of(tiny.path).substr(0, 120000));
  EXPECT_TRUE(fails_with(EngramModel::open(cut), ErrorCode::invalid_data, "blk.14.engram_embd.weight"));
}

}  // namespace
}  // namespace llmcore::test
