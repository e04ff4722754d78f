// Usage: plugin_host MODEL.safetensors

#include <cmath>

#include "must.hpp"

double score_in_plugin(const char* model_path);

int main(int argc, char** argv) {
  require(argc == 2, "usage: plugin_host MODEL.safetensors");
  require(std::abs(score_in_plugin(argv[1]) + 16.8018) < 0.01, "the score is wrong");
}
