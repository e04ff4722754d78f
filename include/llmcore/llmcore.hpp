#pragma once

// The whole public API. Each header also stands alone.

#include "llmcore/backend/backend.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/base/version.hpp"
#include "llmcore/engram/hasher.hpp"
#include "llmcore/engram/layout.hpp"
#include "llmcore/engram/reader.hpp"
#include "llmcore/engram/row.hpp"
#include "llmcore/engram/table.hpp"
#include "llmcore/io/safetensors.hpp"
