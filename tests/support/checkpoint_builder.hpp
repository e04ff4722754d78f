#pragma once

// A golden checkpoint, to change and save elsewhere.

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/io/safetensors.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {

struct CheckpointBuilder {
  struct Tensor {
    std::string dtype;
    std::vector<std::uint64_t> shape;
    std::string bytes;
  };
  using Tensors = std::map<std::string, Tensor>;

  /// The one that nearly every golden folder holds.
  static constexpr std::string_view module = "model.layers.3.mlp.down_proj.";

  explicit CheckpointBuilder(const std::string& name) {
    const std::string folder = fixture_path("checkpoints/" + name);
    config = Json::parse(contents_of(folder + "/config.json")).text();
    const SafetensorsFile file = take(SafetensorsFile::open(folder + "/model.safetensors"));
    for (const SafetensorsTensor& t : file.tensors())
      tensors[t.name] = {t.dtype, t.shape, std::string(as_text(take(file.matrix(t.name)).bytes))};
  }

  Tensor& part(std::string_view suffix) { return tensors[std::string(module).append(suffix)]; }

  /// Edits the config, which is one line without spaces.
  CheckpointBuilder& replace(std::string_view old_text, std::string_view new_text) {
    if (config.find(old_text) == std::string::npos)
      throw std::logic_error(formatted("no {} in {}", old_text, config));
    config.replace(config.find(old_text), old_text.size(), new_text);
    return *this;
  }
  CheckpointBuilder& add_setting(std::string_view member) {
    return replace(R"("quant_method")", formatted(R"({},"quant_method")", member));
  }

  static std::string file_of(const Tensors& some) {
    JsonValue header = JsonValue::object();
    std::string data;
    for (const auto& [name, tensor] : some) {
      const std::vector offsets{data.size(), data.size() + tensor.bytes.size()};
      header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", offsets}};
      data += tensor.bytes;
    }
    return raw_bytes(std::vector<std::uint64_t>{json_text(header).size()}) + json_text(header) + data;
  }

  /// Returns the folder's path.
  std::string save(const TemporaryFolder& folder) const {
    folder.write("config.json", config);
    folder.write("model.safetensors", file_of(tensors));
    return folder.path();
  }

  std::string config;
  Tensors tensors;
};

}  // namespace llmcore::test
