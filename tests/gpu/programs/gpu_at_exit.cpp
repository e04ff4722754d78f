// Uses a GPU from destructors that run after those of everything that was made on its first use.

#include <cstdio>
#include <thread>

#include "llmcore/backend/backend.hpp"

namespace {

using llmcore::Backend;

void multiply(const char* name, const llmcore::Result<Backend>& backend) {
  if (!backend) return void(std::puts(backend.error().message.c_str()));
  const float weights[] = {1, 2, 3, 4};
  const float input[] = {1, 10};
  float output[2] = {};
  const auto matrix = backend->prepare({llmcore::numbers::f32, 2, 2, std::as_bytes(std::span(weights))});
  const auto done = matrix ? backend->matmul(*matrix, input, output) : matrix.error();
  std::printf("%s %g %g,", done ? name : done.error().message.c_str(), output[0], output[1]);
  std::fflush(stdout);
}

struct ThreadUser {
  ~ThreadUser() { multiply("thread", Backend::open("vulkan")); }
};

struct StaticUser {
  ~StaticUser() {
    multiply("static", kept);
    multiply("reopened", Backend::open("vulkan"));
    kept = llmcore::Error{};
    std::puts("done");
  }

  llmcore::Result<Backend> kept = llmcore::Error{};
} user;

}  // namespace

int main() {
  std::thread([] {
    thread_local const ThreadUser at_thread_exit;
    user.kept = Backend::open("vulkan");
    multiply("first", user.kept);
  }).join();
}
