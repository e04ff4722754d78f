#pragma once

// The whole public API. Each header also stands alone.

#include "llmcore/backend/backend.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/base/version.hpp"
#include "llmcore/draft/builder.hpp"
#include "llmcore/draft/drafter.hpp"
#include "llmcore/draft/ember_view.hpp"
#include "llmcore/draft/merge.hpp"
#include "llmcore/draft/replay.hpp"
#include "llmcore/draft/table.hpp"
#include "llmcore/engram/hasher.hpp"
#include "llmcore/engram/layout.hpp"
#include "llmcore/engram/model.hpp"
#include "llmcore/engram/reader.hpp"
#include "llmcore/engram/row.hpp"
#include "llmcore/engram/table.hpp"
#include "llmcore/io/safetensors.hpp"
#include "llmcore/scorer/scorer.hpp"
#include "llmcore/scorer/sentence_model.hpp"
