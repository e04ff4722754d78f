/* llmcore for C99, and for any language that calls C. The C++ headers have the full contracts;
 * docs/other-languages.md has an example.
 *
 * - A call that can fail returns a status. If it does and `error` is not null, `*error` receives a message,
 *   which the caller frees. Nothing is thrown, and a null where none is allowed is an error.
 * - Each `_free` takes null. A handle keeps alive what it was made from, except what it is said to borrow.
 * - A struct starts with its own size, so that later releases can add fields. Zero is every field's default.
 * - Text is UTF-8. Sizes count elements. An output has exactly the size of the result, but those of Engram
 *   and of an `llmcore_product` may be longer.
 * - Any threads may share a handle that is passed as const. */
#ifndef LLMCORE_H
#define LLMCORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release, as MAJOR.MINOR.PATCH. */
const char* llmcore_version(void);

/* Errors */

typedef uint32_t llmcore_status;
enum {
  LLMCORE_OK,
  LLMCORE_INVALID_ARGUMENT,
  LLMCORE_INVALID_DATA,
  LLMCORE_NOT_FOUND,
  LLMCORE_UNSUPPORTED,
  LLMCORE_LIMIT_EXCEEDED,
  LLMCORE_OUT_OF_MEMORY,
  LLMCORE_IO,
  LLMCORE_BUSY,
  LLMCORE_CANCELLED,
  LLMCORE_DEVICE
};

typedef struct llmcore_error llmcore_error;
/* One line that names the cause. A failure gives a null error only if memory ran out; this takes that too. */
const char* llmcore_error_message(const llmcore_error* error);
void llmcore_error_free(llmcore_error* error);

/* Formats */

typedef struct llmcore_format llmcore_format;
llmcore_status llmcore_format_from_name(const char* name, llmcore_format** format, llmcore_error** error);
llmcore_status llmcore_format_from_ggml_type(uint32_t type, llmcore_format** format, llmcore_error** error);
/* From the text of a layout file. */
llmcore_status llmcore_format_from_json(const char* json, llmcore_format** format, llmcore_error** error);
void llmcore_format_free(llmcore_format* format);
llmcore_status llmcore_format_bytes(const llmcore_format* format, size_t rows, size_t columns, size_t* bytes,
                                    llmcore_error** error);

/* A stored matrix. It borrows all that it points to. */
typedef struct llmcore_view {
  size_t struct_size;
  const llmcore_format* format;
  size_t rows, columns;
  const void* bytes;
  size_t byte_count;
  /* Multiply the values: none, one, or one for each of equal runs of rows. */
  const float* factors;
  size_t factor_count;
} llmcore_view;

/* Backends and matrices */

typedef uint32_t llmcore_precision;
enum { LLMCORE_HIGH, LLMCORE_EXACT, LLMCORE_FAST };

typedef struct llmcore_backend llmcore_backend;
/* `name` is "cpu", "vulkan", "metal" or a device such as "cpu:avx2". It starts `threads - 1` threads; 0 means
 * one thread for each processor. */
llmcore_status llmcore_backend_open(const char* name, size_t threads, llmcore_backend** backend,
                                    llmcore_error** error);
void llmcore_backend_free(llmcore_backend* backend);

/* Writes the exact values of `rows` rows from `first_row` on. */
llmcore_status llmcore_decode(const llmcore_backend* backend, const llmcore_view* view, size_t first_row,
                              size_t rows, float* values, size_t value_count, llmcore_error** error);
/* Encodes on the backend's threads. `importances` is null, or has one for each column. */
llmcore_status llmcore_encode(const llmcore_backend* backend, const llmcore_format* format, size_t rows,
                              size_t columns, const float* values, const float* importances, void* bytes,
                              size_t byte_count, llmcore_error** error);

typedef struct llmcore_matrix llmcore_matrix;
/* Copies a matrix into the form that the backend multiplies fastest. */
llmcore_status llmcore_prepare(const llmcore_backend* backend, const llmcore_view* view,
                               llmcore_matrix** matrix, llmcore_error** error);
/* On the CPU, the matrix borrows the view's bytes. */
llmcore_status llmcore_in_place(const llmcore_backend* backend, const llmcore_view* view,
                                llmcore_matrix** matrix, llmcore_error** error);
/* On the CPU: prepares into borrowed memory that is aligned to 64 bytes. */
llmcore_status llmcore_prepared_bytes(const llmcore_backend* backend, const llmcore_format* format,
                                      size_t rows, size_t columns, size_t* bytes, llmcore_error** error);
llmcore_status llmcore_prepare_into(const llmcore_backend* backend, const llmcore_view* view, void* memory,
                                    size_t memory_bytes, llmcore_matrix** matrix, llmcore_error** error);
void llmcore_matrix_free(llmcore_matrix* matrix);

/* Multiplies any number of vectors that follow each other, on any backend. */
llmcore_status llmcore_matmul(const llmcore_matrix* matrix, const float* input, size_t input_count,
                              float* output, size_t output_count, llmcore_precision precision,
                              llmcore_error** error);

/* Products on the host's memory and threads, with a matrix of the CPU */

typedef uint32_t llmcore_activation;
enum { LLMCORE_NO_ACTIVATION, LLMCORE_GELU, LLMCORE_GELU_TANH, LLMCORE_SILU };

/* output[v] = activation(matrix x input[v] + bias) * gate[v] + residual[v] for `count` vectors. Each array
 * has its size, and a stride from one vector to the next, which is 0 if they have no gaps. */
typedef struct llmcore_product {
  size_t struct_size;
  const llmcore_matrix* matrix;
  size_t count;
  const float* input;
  size_t input_size, input_stride;
  float* output;
  size_t output_size, output_stride;
  llmcore_precision precision;
  llmcore_activation activation;
  /* The rest is optional. A count of 0 reaches to the end. */
  size_t first_row, rows, first_column, columns;
  const float* bias;
  size_t bias_size;
  const float* residual;
  size_t residual_size, residual_stride;
  /* A product without an output, residual or gate. */
  const struct llmcore_product* gate;
  /* The matrix stacks `experts` matrices, and each of `count` tokens has the ids of `experts_used`. There is
   * an output vector for each id, and an input vector too if `input_per_expert` is not 0. */
  size_t experts, experts_used;
  const int32_t* expert_ids;
  size_t expert_ids_size, expert_ids_stride;
  size_t input_per_expert;
} llmcore_product;

/* On the threads of the matrix's backend. */
llmcore_status llmcore_multiply(const llmcore_product* product, llmcore_error** error);

/* On the host's threads, without allocating or locking. For every product, each part calls
 * `llmcore_quantize_part`, and after a barrier `llmcore_multiply_part`, with the same `parts` and one scratch
 * that all share. Another barrier comes before the output is read or the scratch is used again. */
llmcore_status llmcore_scratch_bytes(const llmcore_product* product, size_t parts, size_t* bytes,
                                     llmcore_error** error);
llmcore_status llmcore_quantize_part(const llmcore_product* product, size_t part, size_t parts, void* scratch,
                                     size_t scratch_bytes, llmcore_error** error);
llmcore_status llmcore_multiply_part(const llmcore_product* product, size_t part, size_t parts, void* scratch,
                                     size_t scratch_bytes, llmcore_error** error);

/* Files: GGUF, safetensors, shards and folders, quantized or not */

typedef struct llmcore_file llmcore_file;
llmcore_status llmcore_file_open(const char* path, llmcore_file** file, llmcore_error** error);
void llmcore_file_free(llmcore_file* file);

/* The caller sets `struct_size`. The pointers live as long as the file. */
typedef struct llmcore_tensor {
  size_t struct_size;
  const char* name;
  const char* type;
  /* Outermost first. As a matrix, its rows are of the innermost extent. */
  const uint64_t* shape;
  size_t rank;
  uint64_t rows, columns;
} llmcore_tensor;

size_t llmcore_file_tensor_count(const llmcore_file* file);
llmcore_status llmcore_file_tensor_at(const llmcore_file* file, size_t index, llmcore_tensor* tensor,
                                      llmcore_error** error);
llmcore_status llmcore_file_tensor(const llmcore_file* file, const char* name, llmcore_tensor* tensor,
                                   llmcore_error** error);
/* The tensor where it lies, borrowed from the file. The caller sets `struct_size`. A quantized folder's
 * weights have no view; the next two calls take them too. */
llmcore_status llmcore_file_view(const llmcore_file* file, const char* name, llmcore_view* view,
                                 llmcore_error** error);
llmcore_status llmcore_file_decode(const llmcore_file* file, const char* name, const llmcore_backend* backend,
                                   size_t first_row, size_t rows, float* values, size_t value_count,
                                   llmcore_error** error);
llmcore_status llmcore_file_prepare(const llmcore_file* file, const char* name,
                                    const llmcore_backend* backend, llmcore_matrix** matrix,
                                    llmcore_error** error);

/* Engram */

typedef struct llmcore_hasher llmcore_hasher;
/* The hash alone, from an Engram layout file. */
llmcore_status llmcore_hasher_open(const char* path, llmcore_hasher** hasher, llmcore_error** error);
void llmcore_hasher_free(llmcore_hasher* hasher);
size_t llmcore_hasher_layers(const llmcore_hasher* hasher);
size_t llmcore_hasher_ids_per_token(const llmcore_hasher* hasher);
/* Writes the row ids, as [token][layer][column], of the tokens from `first` on. Those before it are their
 * context, of which the last 15 suffice. `mask` is null, or has a byte for each token: 0 for a dead one. */
llmcore_status llmcore_hash(const llmcore_hasher* hasher, const int32_t* tokens, const uint8_t* mask,
                            size_t token_count, size_t first, uint32_t* row_ids, size_t id_count,
                            llmcore_error** error);

typedef struct llmcore_engram llmcore_engram;
/* The hash and the tables of a GGUF model. */
llmcore_status llmcore_engram_open(const char* path, llmcore_engram** engram, llmcore_error** error);
void llmcore_engram_free(llmcore_engram* engram);
/* Borrowed from the model. */
const llmcore_hasher* llmcore_engram_hasher(const llmcore_engram* engram);
/* The values in a row. */
size_t llmcore_engram_width(const llmcore_engram* engram);
/* Writes the rows of whole tokens, as [token][layer][column][width]. */
llmcore_status llmcore_engram_read(const llmcore_engram* engram, const uint32_t* row_ids, size_t id_count,
                                   float* values, size_t value_count, llmcore_error** error);

/* Reads on threads of its own while the host computes. It borrows `values` until the last wait.
 * With 0 threads, `llmcore_engram_start` does the reading. */
typedef struct llmcore_engram_reader llmcore_engram_reader;
llmcore_status llmcore_engram_reader_create(const llmcore_engram* engram, size_t threads,
                                            llmcore_engram_reader** reader, llmcore_error** error);
void llmcore_engram_reader_free(llmcore_engram_reader* reader);
llmcore_status llmcore_engram_start(llmcore_engram_reader* reader, const uint32_t* row_ids, size_t id_count,
                                    float* values, size_t value_count, llmcore_error** error);
llmcore_status llmcore_engram_wait(llmcore_engram_reader* reader, size_t layer, llmcore_error** error);

/* Drafting */

typedef struct llmcore_draft_table llmcore_draft_table;
/* A `vocab_size` other than 0 must be the table's. */
llmcore_status llmcore_draft_table_open(const char* path, size_t vocab_size, llmcore_draft_table** table,
                                        llmcore_error** error);
void llmcore_draft_table_free(llmcore_draft_table* table);

/* What finished requests leave for later ones, in at most `bytes`. Share it only among users who may read
 * each other's text. */
typedef struct llmcore_draft_memory llmcore_draft_memory;
llmcore_status llmcore_draft_memory_create(size_t vocab_size, size_t bytes, llmcore_draft_memory** memory,
                                           llmcore_error** error);
void llmcore_draft_memory_free(llmcore_draft_memory* memory);
llmcore_status llmcore_draft_memory_remember(const llmcore_draft_memory* memory, const int32_t* prompt,
                                             size_t prompt_count, const int32_t* output, size_t output_count,
                                             llmcore_error** error);

typedef struct llmcore_drafter_options {
  size_t struct_size;
  const llmcore_draft_table* table;
  const llmcore_draft_memory* memory;
  size_t max_tokens;
  /* Not 0: a draft may branch. */
  size_t tree;
  /* Nothing follows these in a draft. */
  const int32_t* stop_tokens;
  size_t stop_count;
} llmcore_drafter_options;

/* The caller sets `struct_size`. The arrays live until the drafter's next draft. */
typedef struct llmcore_draft {
  size_t struct_size;
  size_t count;
  const int32_t* tokens;
  const float* probabilities;
  /* The index of the earlier token that each follows, or -1. */
  const int32_t* parents;
} llmcore_draft;

typedef struct llmcore_drafter llmcore_drafter;
/* `options` may be null. */
llmcore_status llmcore_drafter_create(const llmcore_drafter_options* options, llmcore_drafter** drafter,
                                      llmcore_error** error);
void llmcore_drafter_free(llmcore_drafter* drafter);
/* A draft ends where the product of its probabilities would fall below `theta`. */
llmcore_status llmcore_drafter_set_theta(llmcore_drafter* drafter, double theta, llmcore_error** error);
llmcore_status llmcore_drafter_append(llmcore_drafter* drafter, const int32_t* tokens, size_t count,
                                      llmcore_error** error);
/* Goes back to the first `length` tokens; 0 starts a new request. */
void llmcore_drafter_truncate(llmcore_drafter* drafter, size_t length);
llmcore_status llmcore_drafter_draft(llmcore_drafter* drafter, size_t budget, llmcore_draft* draft,
                                     llmcore_error** error);

/* Scoring */

typedef struct llmcore_model llmcore_model;
/* A model file, a GGUF file or a folder. */
llmcore_status llmcore_model_load(const char* path, const llmcore_backend* backend,
                                  llmcore_precision precision, llmcore_model** model, llmcore_error** error);
void llmcore_model_free(llmcore_model* model);
size_t llmcore_model_vocab_size(const llmcore_model* model);

typedef struct llmcore_scorer_options {
  size_t struct_size;
  /* Not 0: the rules for scoring on every keystroke. */
  size_t typing;
  size_t cache_bytes;
} llmcore_scorer_options;

typedef struct llmcore_scorer llmcore_scorer;
/* `options` may be null. */
llmcore_status llmcore_scorer_create(const llmcore_model* model, const llmcore_scorer_options* options,
                                     llmcore_scorer** scorer, llmcore_error** error);
void llmcore_scorer_free(llmcore_scorer* scorer);
/* Writes the log-probability of each text after the context, in nats. */
llmcore_status llmcore_score(llmcore_scorer* scorer, const char* context, const char* const* texts,
                             size_t count, double* scores, llmcore_error** error);
llmcore_status llmcore_score_ids(llmcore_scorer* scorer, const int32_t* context, size_t context_count,
                                 const int32_t* const* texts, const size_t* lengths, size_t count,
                                 double* scores, llmcore_error** error);
/* Writes that of every id of the vocabulary, as the next after `ids`. With room for n such vectors, they are
 * those after each of the last n ids. */
llmcore_status llmcore_next_log_probabilities(llmcore_scorer* scorer, const int32_t* ids, size_t count,
                                              float* values, size_t value_count, llmcore_error** error);
/* Writes the likeliest id after the context, and then after each token of a draft, which may be null. */
llmcore_status llmcore_best_next(llmcore_scorer* scorer, const int32_t* context, size_t context_count,
                                 const llmcore_draft* draft, int32_t* best, size_t best_count,
                                 llmcore_error** error);

#ifdef __cplusplus
}
#endif

#endif
