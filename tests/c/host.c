/* A host in C99 that uses each part. Its expected values are from the fixtures' golden data.
 * Usage: test_c FIXTURES */
#include <llmcore/llmcore.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char* fixtures;
static llmcore_error* error;
static int checks, failures;

static void check(int holds, int line) {
  ++checks;
  if (holds) return;
  ++failures;
  printf("host.c:%d fails: %s\n", line, error ? llmcore_error_message(error) : "a wrong result");
  if (error) exit(1); /* Later checks would use a handle that is missing. */
}

static void check_refusal(llmcore_status status, llmcore_status expected, const char* word, int line) {
  check(status == expected && strstr(llmcore_error_message(error), word), line);
  llmcore_error_free(error);
  error = NULL;
}

#define CHECK(condition) check(condition, __LINE__)
#define OK(call) CHECK((call) == LLMCORE_OK)
#define REFUSED(call, status, word) check_refusal(call, status, word, __LINE__)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const char* fixture(const char* name) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%s", fixtures, name);
  return path;
}

/* The example of docs/other-languages.md. */
static llmcore_status project(const llmcore_backend* backend, const char* path, const char* name,
                              const float* x, size_t columns, float* y, size_t rows, llmcore_error** why) {
  llmcore_file* file = NULL;
  llmcore_matrix* weights = NULL; /* Prepare once, and keep it for every token. */
  llmcore_status status = llmcore_file_open(path, &file, why);
  if (!status) status = llmcore_file_prepare(file, name, backend, &weights, why);
  if (!status) status = llmcore_matmul(weights, x, columns, y, rows, LLMCORE_HIGH, why);
  llmcore_matrix_free(weights);
  llmcore_file_free(file);
  return status;
}

enum { golden_rows = 7, golden_columns = 768, ordinary_rows = 4 };
static float golden[golden_rows * golden_columns], input[2 * golden_columns];

/* Whether a sum is that of a golden row and an input vector, within the bound of the default precision. */
static int is_product(float sum, size_t row, size_t vector) {
  double exact = 0, squares = 0;
  for (size_t i = 0; i < golden_columns; ++i) {
    const double term = (double)golden[row * golden_columns + i] * input[vector * golden_columns + i];
    exact += term;
    squares += term * term;
  }
  return fabs(sum - exact) <= 1e-3 * sqrt(squares);
}

static void use_files(const llmcore_backend* backend, const llmcore_file* file) {
  llmcore_tensor tensor = {.struct_size = sizeof tensor};
  OK(llmcore_file_tensor(file, "q4_K", &tensor, &error));
  CHECK(!strcmp(tensor.type, "q4_K") && tensor.rank == 2 && tensor.shape[0] == 7 && tensor.columns == 768);
  OK(llmcore_file_tensor_at(file, 0, &tensor, &error));
  CHECK(!strcmp(tensor.name, "f32") && llmcore_file_tensor_count(file) == 60);
  REFUSED(llmcore_file_tensor_at(file, 60, &tensor, &error), LLMCORE_NOT_FOUND, "60");

  llmcore_view view = {.struct_size = sizeof view};
  OK(llmcore_file_view(file, "q4_K.expected", &view, &error));
  memcpy(golden, view.bytes, sizeof golden);
  static float values[COUNT(golden)];
  OK(llmcore_file_decode(file, "q4_K", backend, 0, golden_rows, values, COUNT(values), &error));
  CHECK(!memcmp(values, golden, sizeof golden));

  for (size_t i = 0; i < COUNT(input); ++i) input[i] = (float)sin((double)i);
  float sums[golden_rows];
  OK(project(backend, fixture("quant/blocks.gguf"), "q4_K", input, golden_columns, sums, golden_rows,
             &error));
  for (size_t row = 0; row < ordinary_rows; ++row) CHECK(is_product(sums[row], row, 0));
}

static void use_formats(const llmcore_backend* backend) {
  llmcore_format* format = NULL;
  OK(llmcore_format_from_ggml_type(2, &format, &error));
  size_t size = 0;
  OK(llmcore_format_bytes(format, 1, 32, &size, &error));
  CHECK(size == 18);
  REFUSED(llmcore_format_bytes(format, 1, 33, &size, &error), LLMCORE_INVALID_ARGUMENT, "multiple");
  float values[32], decoded[32];
  for (int i = 0; i < 32; ++i) values[i] = (float)(i % 16 - 8) / 4; /* On q4_0's grid. */
  unsigned char block[18];
  OK(llmcore_encode(backend, format, 1, 32, values, NULL, block, sizeof block, &error));
  const float factor = 3;
  llmcore_view view = {sizeof view, format, 1, 32, block, sizeof block, &factor, 1};
  OK(llmcore_decode(backend, &view, 0, 1, decoded, 32, &error));
  for (int i = 0; i < 32; ++i) CHECK(decoded[i] == 3 * values[i]);
  view.factor_count = 0;
  REFUSED(llmcore_decode(backend, &view, 0, 1, decoded, 32, &error), LLMCORE_INVALID_ARGUMENT,
          "factor_count");
  llmcore_format_free(format);

  REFUSED(llmcore_format_from_name("q9_9", &format, &error), LLMCORE_NOT_FOUND, "q9_9");
  CHECK(format == NULL);
  REFUSED(llmcore_format_from_json("{", &format, &error), LLMCORE_INVALID_DATA, "JSON");
}

static void use_products(const llmcore_backend* backend, const llmcore_file* file) {
  llmcore_view view = {.struct_size = sizeof view};
  OK(llmcore_file_view(file, "q4_K", &view, &error));
  size_t size = 0;
  OK(llmcore_prepared_bytes(backend, view.format, view.rows, view.columns, &size, &error));
  char* memory = malloc(size + 64);
  llmcore_matrix *prepared = NULL, *in_place = NULL;
  OK(llmcore_prepare_into(backend, &view, memory + 64 - (uintptr_t)memory % 64, size, &prepared, &error));
  OK(llmcore_in_place(backend, &view, &in_place, &error));

  float output[10] = {0}, again[10] = {0};
  llmcore_product product = {.struct_size = sizeof product,
                             .matrix = prepared,
                             .count = 2,
                             .input = input,
                             .input_size = COUNT(input),
                             .output = output,
                             .output_size = COUNT(output),
                             .output_stride = 5,
                             .first_row = 1,
                             .rows = 3};
  OK(llmcore_multiply(&product, &error));
  for (size_t i = 0; i < COUNT(output); ++i)
    CHECK(i % 5 < 3 ? is_product(output[i], 1 + i % 5, i / 5) : output[i] == 0);

  llmcore_product gate = product;
  gate.matrix = in_place;
  gate.output = NULL;
  product.gate = &gate;
  product.output = again;
  OK(llmcore_scratch_bytes(&product, 3, &size, &error));
  void* scratch = malloc(size);
  for (size_t part = 0; part < 3; ++part) OK(llmcore_quantize_part(&product, part, 3, scratch, size, &error));
  for (size_t part = 0; part < 3; ++part) OK(llmcore_multiply_part(&product, part, 3, scratch, size, &error));
  for (size_t i = 0; i < COUNT(output); ++i) CHECK(again[i] == output[i] * output[i]);
  REFUSED(llmcore_multiply_part(&product, 0, 3, scratch, 10, &error), LLMCORE_INVALID_ARGUMENT, "scratch");

  REFUSED(llmcore_multiply_part(&product, 0, 2, scratch, size, &error), LLMCORE_INVALID_ARGUMENT,
          "not quantized");
  memset(scratch, 0xA5, size);
  REFUSED(llmcore_multiply_part(&product, 0, 3, scratch, size, &error), LLMCORE_INVALID_ARGUMENT,
          "not quantized");
  REFUSED(llmcore_matmul(prepared, (const float*)((uintptr_t)input + 1), golden_columns, output, golden_rows,
                         LLMCORE_HIGH, &error),
          LLMCORE_INVALID_ARGUMENT, "aligned");
  product.count = 0;
  REFUSED(llmcore_multiply(&product, &error), LLMCORE_INVALID_ARGUMENT, "count");
  product.count = 2;
  product.activation = 9;
  REFUSED(llmcore_multiply(&product, &error), LLMCORE_INVALID_ARGUMENT, "activation");

  /* Each row as an expert. */
  const int32_t ids[] = {3, 0, 2, 7};
  const llmcore_product routed = {.struct_size = sizeof routed,
                                  .matrix = prepared,
                                  .count = 2,
                                  .input = input,
                                  .input_size = COUNT(input),
                                  .output = output,
                                  .output_size = 4,
                                  .experts = golden_rows,
                                  .experts_used = 2,
                                  .expert_ids = ids,
                                  .expert_ids_size = 4};
  OK(llmcore_multiply(&routed, &error));
  CHECK(is_product(output[0], 3, 0) && is_product(output[1], 0, 0) && is_product(output[2], 2, 1) &&
        isnan(output[3]));

  free(scratch);
  llmcore_matrix_free(in_place);
  llmcore_matrix_free(prepared);
  free(memory);
}

static void use_engram(void) {
  llmcore_engram* engram = NULL;
  OK(llmcore_engram_open(fixture("engram/tiny.gguf"), &engram, &error));
  const llmcore_hasher* hasher = llmcore_engram_hasher(engram);
  CHECK(llmcore_hasher_layers(hasher) == 2 && llmcore_hasher_ids_per_token(hasher) == 48 &&
        llmcore_engram_width(engram) == 256);
  const int32_t tokens[] = {38, 6, 41};
  uint32_t ids[3 * 48], last[48];
  OK(llmcore_hash(hasher, tokens, NULL, 3, 0, ids, COUNT(ids), &error));
  OK(llmcore_hash(hasher, tokens, NULL, 3, 2, last, COUNT(last), &error));
  CHECK(ids[0] == 8 && ids[95] == 307 && !memcmp(last, ids + 96, sizeof last));

  llmcore_hasher* alone = NULL;
  OK(llmcore_hasher_open(fixture("engram/tiny.json"), &alone, &error));
  OK(llmcore_hash(alone, tokens, NULL, 1, 0, last, COUNT(last), &error));
  CHECK(!memcmp(last, ids, sizeof last));
  llmcore_hasher_free(alone);

  static float values[48 * 256], overlapped[48 * 256];
  OK(llmcore_engram_read(engram, ids, 48, values, COUNT(values), &error));
  CHECK(values[0] == -0x1.20p+116f && values[COUNT(values) - 1] == 0.0390625f);
  llmcore_engram_reader* reader = NULL;
  OK(llmcore_engram_reader_create(engram, 2, &reader, &error));
  llmcore_engram_free(engram);
  OK(llmcore_engram_start(reader, ids, 48, overlapped, COUNT(overlapped), &error));
  for (size_t layer = 0; layer < 2; ++layer) OK(llmcore_engram_wait(reader, layer, &error));
  CHECK(!memcmp(values, overlapped, sizeof values));
  llmcore_engram_reader_free(reader);
}

static void use_drafts(void) {
  llmcore_draft_table* table = NULL;
  llmcore_draft_memory* memory = NULL;
  OK(llmcore_draft_table_open(fixture("draft/o4-pruned.bin"), 50257, &table, &error));
  OK(llmcore_draft_memory_create(50257, 1 << 20, &memory, &error));
  const int32_t reply[] = {11, 22, 33, 44, 55}, known[] = {40794};
  OK(llmcore_draft_memory_remember(memory, NULL, 0, reply, COUNT(reply), &error));
  const llmcore_drafter_options options = {
      .struct_size = sizeof options, .table = table, .memory = memory, .tree = 1};
  llmcore_drafter* drafter = NULL;
  OK(llmcore_drafter_create(&options, &drafter, &error));
  llmcore_draft_table_free(table);
  llmcore_draft_memory_free(memory);
  OK(llmcore_drafter_set_theta(drafter, 0, &error));

  llmcore_draft draft = {.struct_size = sizeof draft};
  OK(llmcore_drafter_append(drafter, known, 1, &error));
  OK(llmcore_drafter_draft(drafter, 1, &draft, &error));
  CHECK(draft.count == 1 && draft.tokens[0] == 2002 && draft.parents[0] == -1);
  llmcore_drafter_truncate(drafter, 0);
  OK(llmcore_drafter_append(drafter, reply, 4, &error));
  OK(llmcore_drafter_draft(drafter, 1, &draft, &error));
  CHECK(draft.count == 1 && draft.tokens[0] == 55);
  llmcore_drafter_free(drafter);
}

static llmcore_scorer* open_scorer(const llmcore_backend* backend, const char* name) {
  llmcore_model* model = NULL;
  llmcore_scorer* scorer = NULL;
  OK(llmcore_model_load(fixture(name), backend, LLMCORE_EXACT, &model, &error));
  CHECK(llmcore_model_vocab_size(model) > 0);
  OK(llmcore_scorer_create(model, NULL, &scorer, &error));
  llmcore_model_free(model);
  return scorer;
}

static void use_scorers(const llmcore_backend* backend) {
  llmcore_scorer* scorer = open_scorer(backend, "scorer/demo.safetensors");
  const char* texts[] = {"recognize speech", "wreck a nice beach"};
  double scores[2];
  OK(llmcore_score(scorer, "It is hard to ", texts, 2, scores, &error));
  CHECK(fabs(scores[0] + 16.80) < 0.01 && fabs(scores[1] + 32.89) < 0.01);
  REFUSED(llmcore_score(scorer, "\xFF", texts, 2, scores, &error), LLMCORE_INVALID_ARGUMENT, "UTF-8");
  llmcore_scorer_free(scorer);

  scorer = open_scorer(backend, "scorer/families/llama.gguf");
  const int32_t context[] = {32}, text[] = {29, 16, 32, 11, 41};
  const int32_t* lists[] = {text, text};
  const size_t lengths[] = {1, 5};
  OK(llmcore_score_ids(scorer, context, 1, lists, lengths, 2, scores, &error));
  CHECK(fabs(scores[0] + 4.40107) < 1e-3 && fabs(scores[1] + 31.48784) < 1e-3);
  float next[66];
  int32_t best = -1;
  OK(llmcore_next_log_probabilities(scorer, context, 1, next, COUNT(next), &error));
  OK(llmcore_best_next(scorer, context, 1, NULL, &best, 1, &error));
  CHECK(fabs(next[29] + 4.40107) < 1e-3);
  for (size_t id = 0; id < COUNT(next); ++id) CHECK(next[id] <= next[best]);
  llmcore_scorer_free(scorer);
}

static void make_mistakes(const llmcore_backend* backend) {
  llmcore_file* file = NULL;
  REFUSED(llmcore_file_open(NULL, &file, &error), LLMCORE_INVALID_ARGUMENT, "path");
  REFUSED(llmcore_file_open(fixture("README.md"), &file, &error), LLMCORE_INVALID_DATA, "README.md");
  CHECK(llmcore_file_open(fixture("missing.gguf"), &file, NULL) == LLMCORE_NOT_FOUND);
  REFUSED(llmcore_matmul(NULL, NULL, 0, NULL, 0, LLMCORE_HIGH, &error), LLMCORE_INVALID_ARGUMENT, "matrix");
  llmcore_view view = {0};
  REFUSED(llmcore_decode(backend, &view, 0, 0, NULL, 0, &error), LLMCORE_INVALID_ARGUMENT, "struct_size");

  /* As a program that was built for a later release passes it. */
  struct {
    llmcore_drafter_options options;
    size_t added;
  } later = {.options = {.struct_size = sizeof later}};
  llmcore_drafter* drafter = NULL;
  OK(llmcore_drafter_create(&later.options, &drafter, &error));
  REFUSED(llmcore_drafter_append(drafter, NULL, 3, &error), LLMCORE_INVALID_ARGUMENT, "tokens");
  llmcore_drafter_free(drafter);
  later.added = 1;
  REFUSED(llmcore_drafter_create(&later.options, &drafter, &error), LLMCORE_UNSUPPORTED, "release");

  /* And one for an earlier release, whose struct ends before the stop tokens. */
  const llmcore_drafter_options earlier = {.struct_size = offsetof(llmcore_drafter_options, stop_tokens),
                                           .stop_count = 5};
  OK(llmcore_drafter_create(&earlier, &drafter, &error));
  const int32_t marker = 0;
  llmcore_draft draft = {.struct_size = offsetof(llmcore_draft, parents), .count = 7, .parents = &marker};
  OK(llmcore_drafter_draft(drafter, 1, &draft, &error));
  CHECK(draft.count == 0 && draft.parents == &marker);
  llmcore_drafter_free(drafter);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  fixtures = argv[1];
  llmcore_backend* backend = NULL;
  llmcore_file* file = NULL;
  OK(llmcore_backend_open("cpu", 2, &backend, &error));
  OK(llmcore_file_open(fixture("quant/blocks.gguf"), &file, &error));
  use_files(backend, file);
  use_formats(backend);
  use_products(backend, file);
  use_engram();
  use_drafts();
  use_scorers(backend);
  make_mistakes(backend);
  llmcore_file_free(file);
  llmcore_backend_free(backend);
  printf("llmcore %s: %d checks, of which %d failed\n", llmcore_version(), checks, failures);
  return failures > 0;
}
