#include "c/calls.hpp"
#include "llmcore/draft/drafter.hpp"

using namespace llmcore;
using namespace llmcore::c;

struct llmcore_draft_table {
  DraftTable table;
};

struct llmcore_draft_memory {
  /// Any threads may add to it.
  mutable DraftMemory memory;
};

struct llmcore_drafter {
  Drafter drafter;
};

llmcore_status llmcore_draft_table_open(const char* path, size_t vocab_size, llmcore_draft_table** table,
                                        llmcore_error** error) {
  return create(table, error, [&] { return take(DraftTable::open(text(path, "path"), vocab_size)); });
}

void llmcore_draft_table_free(llmcore_draft_table* table) { delete table; }

llmcore_status llmcore_draft_memory_create(size_t vocab_size, size_t bytes, llmcore_draft_memory** memory,
                                           llmcore_error** error) {
  return create(memory, error, [&] { return take(DraftMemory::create({vocab_size, bytes})); });
}

void llmcore_draft_memory_free(llmcore_draft_memory* memory) { delete memory; }

llmcore_status llmcore_draft_memory_remember(const llmcore_draft_memory* memory, const int32_t* prompt,
                                             size_t prompt_count, const int32_t* output, size_t output_count,
                                             llmcore_error** error) {
  return call(error, [&] {
    take(required(memory, "memory")
             .memory.remember(array(prompt, prompt_count, "prompt"), array(output, output_count, "output")));
  });
}

llmcore_status llmcore_drafter_create(const llmcore_drafter_options* options, llmcore_drafter** drafter,
                                      llmcore_error** error) {
  return create(drafter, error, [&] {
    const llmcore_drafter_options given = read_optional_struct(options, "options");
    const std::span<const int32_t> stops = array(given.stop_tokens, given.stop_count, "stop_tokens");
    DrafterOptions wanted{.stop_tokens = {stops.begin(), stops.end()}, .tree = given.tree != 0};
    if (given.table) wanted.table = given.table->table;
    if (given.memory) wanted.memory = given.memory->memory;
    if (given.max_tokens > 0) wanted.max_tokens = given.max_tokens;
    return take(Drafter::create(std::move(wanted)));
  });
}

void llmcore_drafter_free(llmcore_drafter* drafter) { delete drafter; }

llmcore_status llmcore_drafter_set_theta(llmcore_drafter* drafter, double theta, llmcore_error** error) {
  return call(error, [&] { take(required(drafter, "drafter").drafter.set_theta(theta)); });
}

llmcore_status llmcore_drafter_append(llmcore_drafter* drafter, const int32_t* tokens, size_t count,
                                      llmcore_error** error) {
  return call(error,
              [&] { take(required(drafter, "drafter").drafter.append(array(tokens, count, "tokens"))); });
}

void llmcore_drafter_truncate(llmcore_drafter* drafter, size_t length) {
  if (drafter) drafter->drafter.truncate(length);
}

llmcore_status llmcore_drafter_draft(llmcore_drafter* drafter, size_t budget, llmcore_draft* draft,
                                     llmcore_error** error) {
  return call(error, [&] {
    const Draft made = take(required(drafter, "drafter").drafter.draft(budget));
    write_struct(draft, "draft",
                 {0, made.tokens.size(), made.tokens.data(), made.probabilities.data(), made.parents.data()});
  });
}
