#include "backend/fixture.hpp"

#include <algorithm>
#include <map>

#include "backend/state.hpp"
#include "compute/recorder.hpp"

namespace llmcore::test {
namespace {

constexpr float filler = -777;
constexpr std::size_t margin = 3;
constexpr std::size_t gap = 5;

/// A GPU compiles its kernels anew each time it is opened, so the tests share one backend of each name.
class OpenBackends final : public testing::Environment {
 public:
  Backend get(const BackendUnderTest& wanted) {
    if (!backends_.contains(wanted.name)) backends_.emplace(wanted.name, wanted.open({}));
    return backends_.at(wanted.name);
  }

  void TearDown() override { backends_.clear(); }

 private:
  std::map<std::string, Backend> backends_;
};

auto* const open_backends = static_cast<OpenBackends*>(testing::AddGlobalTestEnvironment(new OpenBackends));

template <typename T>
Buffer<T> uploaded(const Backend& backend, const std::vector<T>& values) {
  const Buffer<T> buffer = take(backend.allocate<T>(values.size()));
  CommandList list = take(backend.make_command_list());
  take(list.upload(values, buffer));
  take(list.run());
  return buffer;
}

template <typename T>
std::vector<T> downloaded(const Backend& backend, const Buffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  CommandList list = take(backend.make_command_list());
  take(list.download(buffer, values));
  take(list.run());
  return values;
}

std::string test_name(const testing::TestParamInfo<BackendUnderTest>& info) {
  std::string name = info.param.name;
  std::replace(name.begin(), name.end(), ':', '_');
  return name;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, OnEveryBackend, testing::ValuesIn(backends_under_test()), test_name);

std::string describe(const StoredMatrix& stored, Placement placement, Precision precision) {
  constexpr const char* names[] = {"exact", "high", "fast"};
  return formatted("{} {}x{} {}, {}", stored.format.name(), stored.rows, stored.columns,
                   placement == Placement::prepared ? "prepared" : "in place",
                   names[static_cast<int>(precision)]);
}

OnEveryBackend::OnEveryBackend() : backend_(open_backends->get(GetParam())) {}

void OnEveryBackend::reopen(std::shared_ptr<Executor> executor) {
  backend_ = GetParam().open({.executor = std::move(executor)});
}

bool OnEveryBackend::on_cpu() const { return device_of(backend_)->is_host(); }

Matrix OnEveryBackend::matrix(const StoredMatrix& stored, Placement placement) const {
  return take(placement == Placement::prepared ? backend_.prepare(stored.view())
                                               : backend_.in_place(stored.view()));
}

Buffer<float> OnEveryBackend::zeros(std::size_t count) const { return take(backend_.allocate(count)); }

Buffer<float> OnEveryBackend::buffer(const Floats& values) const { return uploaded(backend_, values); }

Buffer<std::int32_t> OnEveryBackend::ids(const Ids& values) const { return uploaded(backend_, values); }

Spaced OnEveryBackend::spaced(const Floats& values, std::size_t width) const {
  const std::size_t count = values.size() / width;
  Floats image(margin + count * (width + gap), filler);
  for (std::size_t v = 0; v < count; ++v) {
    std::copy_n(&values[v * width], width, &image[margin + v * (width + gap)]);
  }
  const Buffer<float> whole = buffer(image);
  return {whole, whole.view(margin, width + gap), count, width};
}

Floats OnEveryBackend::read(const Buffer<float>& buffer) const { return downloaded(backend_, buffer); }

Ids OnEveryBackend::read(const Buffer<std::int32_t>& buffer) const { return downloaded(backend_, buffer); }

Floats OnEveryBackend::read(const Spaced& vectors) const {
  const Floats image = read(vectors.whole);
  Floats values;
  std::size_t overwritten = 0;
  for (std::size_t i = 0; i < image.size(); ++i) {
    if (i >= margin && (i - margin) % (vectors.width + gap) < vectors.width) {
      values.push_back(image[i]);
    } else {
      overwritten += image[i] != filler;
    }
  }
  EXPECT_EQ(overwritten, 0u) << "values outside the vectors were written";
  return values;
}

void OnEveryBackend::run(const compute::Operation& operation) const {
  compute::Recorder recorder(device_of(backend_));
  recorder.record(operation);
  recorder.run();
}

Floats OnEveryBackend::matmul(const Matrix& matrix, std::span<const float> input, Precision precision) const {
  Floats output(input.size() / matrix.columns() * matrix.rows(), filler);
  take(backend_.matmul(matrix, input, output, precision));
  return output;
}

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values instead of " << expected.size();
  }
  const std::ptrdiff_t at = first_difference(actual, expected);
  if (at < 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << formatted("value {} is {} instead of {}", at, actual[at],
                                                  expected[at]);
}

}  // namespace llmcore::test
