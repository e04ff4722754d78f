#pragma once

// Telling what a file is by its first bytes, so that every reader can call a foreign file by its name.
// Refusals are `invalid_data`.

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>

namespace llmcore {

/// `foreign` is one that llmcore can name but not read.
enum class FileKind { unknown, foreign, gguf, safetensors, shard_index, json, npy, draft_table };

/// The `start` of a file is at least this many of its bytes, or all of them.
inline constexpr std::size_t identifying_bytes = 256;

FileKind kind_of_file(std::span<const std::byte> start);

/// Fails unless the file is of one of the `kinds`, saying what it is instead.
void require_kind(std::span<const std::byte> start, std::initializer_list<FileKind> kinds);

/// Fails if the file is empty, or recognisably of another kind than `expected`.
void refuse_lookalike(std::span<const std::byte> start, FileKind expected = FileKind::unknown);

/// The same for bare numbers, which may be none, or start with any few bytes: only a long signature counts.
/// `advice` is for a kind that llmcore reads in another place.
void require_headerless(std::span<const std::byte> start, std::string_view advice = {});

/// Whether `start` has no control characters but white space, and is UTF-8 up to its last character.
bool looks_like_text(std::span<const std::byte> start);

/// `within` for parsing the file at `path`. If that fails and the name is that of a piece of a larger file,
/// the message says so instead.
void within_file(std::string_view path, const std::function<void()>& parse);

}  // namespace llmcore
