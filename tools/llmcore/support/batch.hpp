#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "io/json.hpp"
#include "support/command.hpp"

namespace llmcore::cli {

/// Serves the file of `--batch`: passes each line that is not blank to `answer`, which prints its reply, and
/// flushes before it reads on. A line that fails gets an error in its place, in JSON with `--json`, and the
/// others are still served. Any key but those in `keys` is noted once. Returns the exit status.
int serve_batch(const Arguments& arguments, std::initializer_list<std::string_view> keys,
                const std::function<void(const Json& request)>& answer);

}  // namespace llmcore::cli
