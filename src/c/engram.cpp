#include "c/calls.hpp"
#include "llmcore/engram/description.hpp"
#include "llmcore/engram/model.hpp"

using namespace llmcore;
using namespace llmcore::c;

struct llmcore_hasher {
  EngramHasher hasher;
};

struct llmcore_engram {
  EngramModel model;
  llmcore_hasher hasher{model.hasher()};
};

struct llmcore_engram_reader {
  EngramReader reader;
};

llmcore_status llmcore_hasher_open(const char* path, llmcore_hasher** hasher, llmcore_error** error) {
  return create(hasher, error, [&] {
    const OwnedEngramLayout layout = take(engram_layout_from_file(text(path, "path")));
    return take(EngramHasher::create(layout.view()));
  });
}

void llmcore_hasher_free(llmcore_hasher* hasher) { delete hasher; }

size_t llmcore_hasher_layers(const llmcore_hasher* hasher) {
  return hasher ? hasher->hasher.layout().layers : 0;
}

size_t llmcore_hasher_ids_per_token(const llmcore_hasher* hasher) {
  return hasher ? hasher->hasher.layout().ids_per_token() : 0;
}

llmcore_status llmcore_hash(const llmcore_hasher* handle, const int32_t* tokens, const uint8_t* mask,
                            size_t token_count, size_t first, uint32_t* row_ids, size_t id_count,
                            llmcore_error** error) {
  return call(error, [&] {
    const EngramHasher& hasher = required(handle, "hasher").hasher;
    if (first > token_count)
      fail(ErrorCode::invalid_argument, "`first` is {}, but there are {} tokens", first, token_count);
    const std::span<const int32_t> all = array(tokens, token_count, "tokens");
    const std::span<const uint8_t> alive = array(mask, mask ? token_count : 0, "mask");
    EngramHistory history = take(hasher.history_after(all.first(first), alive.first(mask ? first : 0)));
    take(hasher.hash(history, all.subspan(first), array(row_ids, id_count, "row_ids"),
                     alive.subspan(mask ? first : 0)));
  });
}

llmcore_status llmcore_engram_open(const char* path, llmcore_engram** engram, llmcore_error** error) {
  return create(engram, error, [&] { return take(EngramModel::open(text(path, "path"))); });
}

void llmcore_engram_free(llmcore_engram* engram) { delete engram; }

const llmcore_hasher* llmcore_engram_hasher(const llmcore_engram* engram) {
  return engram ? &engram->hasher : nullptr;
}

size_t llmcore_engram_width(const llmcore_engram* engram) { return engram ? engram->model.width() : 0; }

llmcore_status llmcore_engram_read(const llmcore_engram* engram, const uint32_t* row_ids, size_t id_count,
                                   float* values, size_t value_count, llmcore_error** error) {
  return call(error, [&] {
    take(required(engram, "engram")
             .model.read(array(row_ids, id_count, "row_ids"), array(values, value_count, "values")));
  });
}

llmcore_status llmcore_engram_reader_create(const llmcore_engram* engram, size_t threads,
                                            llmcore_engram_reader** reader, llmcore_error** error) {
  return create(reader, error,
                [&] { return take(required(engram, "engram").model.make_reader({.threads = threads})); });
}

void llmcore_engram_reader_free(llmcore_engram_reader* reader) { delete reader; }

llmcore_status llmcore_engram_start(llmcore_engram_reader* reader, const uint32_t* row_ids, size_t id_count,
                                    float* values, size_t value_count, llmcore_error** error) {
  return call(error, [&] {
    take(required(reader, "reader")
             .reader.start(array(row_ids, id_count, "row_ids"), array(values, value_count, "values")));
  });
}

llmcore_status llmcore_engram_wait(llmcore_engram_reader* reader, size_t layer, llmcore_error** error) {
  return call(error, [&] { take(required(reader, "reader").reader.wait(layer)); });
}
