#include "c/calls.hpp"

#include "llmcore/base/version.hpp"

struct llmcore_error {
  std::string message;
};

namespace llmcore::c {

llmcore_status report(const Error& failure, llmcore_error** error) noexcept {
  static_assert(LLMCORE_INVALID_ARGUMENT == 1 + static_cast<int>(ErrorCode::invalid_argument) &&
                LLMCORE_DEVICE == 1 + static_cast<int>(ErrorCode::device));
  if (error) {
    *error = nullptr;
    static_cast<void>(guarded("", [&] { *error = new llmcore_error{failure.message}; }));
  }
  return 1 + static_cast<llmcore_status>(failure.code);
}

std::size_t checked_struct_size(std::size_t size, const char* name) {
  if (size <= sizeof(size) || size % sizeof(size) != 0 || size > 4096) {
    fail(ErrorCode::invalid_argument, "the struct_size of `{}` is {}; set it to the struct's size", name,
         size);
  }
  return size;
}

Precision precision_of(llmcore_precision precision) {
  constexpr Precision precisions[] = {Precision::high, Precision::exact, Precision::fast};
  if (precision > LLMCORE_FAST) fail(ErrorCode::invalid_argument, "unknown precision {}", precision);
  return precisions[precision];
}

}  // namespace llmcore::c

const char* llmcore_version() { return llmcore::version.data(); }

const char* llmcore_error_message(const llmcore_error* error) {
  return error ? error->message.c_str() : "out of memory";
}

void llmcore_error_free(llmcore_error* error) { delete error; }
