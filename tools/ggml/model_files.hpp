#pragma once

// The GGUF files that the host loads from. ggml's interface names neither them nor their mappings.

#include <string>
#include <vector>

namespace llmcore::ggml {

/// The paths of those that this process has open.
std::vector<std::string> open_gguf_paths();

/// If `address` is in a read-only shared mapping of a file, takes all of that mapping's pages out of resident
/// memory. They stay in the system's cache, and come back when touched.
void release_mapped_pages(const void* address);

}  // namespace llmcore::ggml
