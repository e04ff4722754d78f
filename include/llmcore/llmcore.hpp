#pragma once

// The whole public API. Each header also stands alone.

#include "llmcore/backend/backend.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/base/version.hpp"
