#include "gpu/products.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "base/arithmetic.hpp"
#include "gpu/product_job.hpp"
#include "gpu/product_plan.hpp"

namespace llmcore::gpu {
namespace {

static_assert(Activation{shader::gelu} == Activation::gelu && Activation{shader::silu} == Activation::silu &&
              Activation{shader::gelu_tanh} == Activation::gelu_tanh);

/// A workgroup takes whole rows. This bounds its time, and keeps its loops far below any device's limit.
constexpr std::size_t max_dispatch_columns = std::size_t{1} << 17;
/// A product that is too long for one submission is cut into multiples of this many vectors, and of rows.
constexpr std::size_t least_cut = 128;
/// The most output vectors that are sorted by expert at once.
constexpr std::size_t max_routed = std::size_t{1} << 16;
/// Loading a weight takes as long as this many multiply-adds.
constexpr std::size_t load_work = 8;

Job job_of(const Product& product) {
  const auto& matrix = compute::weights_of<GpuMatrix>(product.matrix);
  return {.matrix = &matrix,
          .rows = product.rows,
          .columns = product.columns,
          .tokens = product.count,
          .precision = product.precision,
          .activation = product.activation,
          .scales_input = matrix.form().has_column_scales && !product.input_is_folded,
          .input = product.input,
          .output = product.output,
          .bias = product.bias,
          .residual = product.residual,
          .ids = product.experts.ids,
          .experts = product.experts.count,
          .outputs_per_token = product.experts.used,
          .outputs_per_input = product.experts.input_per_expert ? 1 : product.experts.used,
          .copies = {product.folded_copies, product.rows.begin}};
}

/// If `job` reads the output of a norm, makes it read that norm's input and normalise that itself. The two
/// then run side by side.
Job with_norm(const Known<NormedVectors>& known, const Job& job) {
  if (!known.fact) return job;
  const NormedVectors& norm = *known.fact;
  if (!job.input.starts_with(norm.output) || job.input.stride != norm.output.stride ||
      job.inputs() > norm.count || job.columns != Range{0, norm.width} ||
      (norm.gain.start | norm.input.start | norm.input.stride) % 4 != 0) {
    return job;
  }
  const auto overwrites = [&](const Vectors& output) {
    return known.depends_on(output.extent(job.outputs(), job.rows.size()));
  };
  if (overwrites(job.output)) return job;
  for (const auto& copy : job.copies.each) {
    if (overwrites(copy.output)) return job;
  }
  Job fused = job;
  fused.input = norm.input;
  fused.norm_gain = norm.gain;
  fused.epsilon = norm.epsilon;
  return fused;
}

/// How many batches batch_experts.comp makes room for.
std::size_t routed_batches(const Job& job, const ProductPlan& plan) {
  return job.outputs() / plan.batch_size + job.experts + 1;
}

ProductPlan plan_for(const Encoder& encoder, const Job& job, bool paired) {
  ProductShape shape{job.rows.size(), job.units(), job.tokens, job.precision, paired};
  if (job.experts > 0) {
    // A batch has room for somewhat more than an expert's even share.
    shape.rows *= std::min(job.experts, job.outputs());
    shape.count = std::min(job.tokens, divide_up(3 * job.outputs(), 2 * job.experts));
    if (job.outputs_per_token > max_routed) shape.count = 1;
  }
  // Each expert's last batch is padded, in F16 that has to fit beside that of the vectors.
  const std::size_t padding = (job.experts + 1) * max_batch_size * (job.units() + 1) * unit_columns;
  shape.allows_matrices = job.experts == 0 || encoder.most_vectors({padding}) > 1;
  return plan_product(encoder.capabilities(), job.matrix->form(), shape);
}

/// The dispatches for tokens that are few enough to be bound. Without a fused partner, `other` is `job`.
class Pass {
 public:
  Pass(Encoder& encoder, const Job& job, const Job& other, std::uint32_t partner, const ProductPlan& plan)
      : encoder_(encoder), job_(job), other_(other), partner_(partner), plan_(plan) {
    if (job.experts > 0) route();
    if (plan.arithmetic == Arithmetic::matrices) {
      convert_input();
    } else {
      input_ = bind_input(job);
      other_input_ = is_fused() && !job.norm_gain ? bind_input(other) : bind_gain();
    }
  }

  void encode() const {
    const std::size_t step =
        least_cut * std::max<std::size_t>(1, encoder_.most_vectors({}, row_work()) / least_cut);
    for_each_chunk(job_.rows.size(), step, [&](std::size_t first, std::size_t count) {
      const Range rows{job_.rows.begin + first, job_.rows.begin + first + count};
      const Job job = job_.part(0, job_.tokens, rows);
      const Job other = other_.part(0, job_.tokens, rows);
      for (std::size_t i = 0; i < job.matrix->row_chunks().size(); ++i) multiply(job, other, i);
    });
  }

 private:
  bool is_fused() const { return partner_ >= shader::fused_gate; }

  std::size_t row_work() const {
    const std::size_t loads = std::max<std::size_t>(1, std::min(job_.experts, job_.outputs()));
    return (is_fused() ? 2 : 1) * job_.units() * unit_columns * std::max(job_.outputs(), load_work * loads);
  }

  Binding bind_input(const Job& job) const {
    return encoder_.bind(job.input, job.inputs(), job.columns.size(), Access::read);
  }

  Binding bind_gain() const { return encoder_.read_run(job_.norm_gain, 0, job_.columns.size()); }

  void route() {
    routes_ = encoder_.bind(job_.ids, job_.tokens, job_.outputs_per_token, Access::read);
    routing_ = plan_.batch_size == 1 ? shader::by_ids : shader::by_batches;
    if (routing_ == shader::by_ids) return;
    const std::size_t batches = routed_batches(job_, plan_);
    const std::size_t stride = shader::batch_header + plan_.batch_size;
    const Vectors routes(encoder_.scratch(Encoder::Scratch::routes, 4 * batches * stride), stride);
    encoder_.dispatch("batch_experts", {.threads = usual_threads, .batch_size = plan_.batch_size},
                      {encoder_.bind(routes, batches, stride, Access::write), routes_},
                      shader::RouteArguments{job_.outputs(), job_.outputs_per_token, job_.experts},
                      {job_.experts + 1, load_work * job_.experts * job_.outputs()});
    routes_ = encoder_.bind(routes, batches, stride, Access::read);
    places_ = batches * plan_.batch_size;
  }

  /// Into the form of shaders/halves.glsl, unless the last product has left it so.
  void convert_input() {
    const std::size_t columns = job_.units() * unit_columns;
    const std::size_t bytes = round_up(places_, 16) * (columns + unit_columns) * plan_.input_parts * 2;
    input_ = {encoder_.scratch(Encoder::Scratch::halves, bytes)};
    other_input_ = {encoder_.scratch(Encoder::Scratch::vector_scales, 4 * places_)};
    const bool is_plain = job_.experts == 0 && !job_.scales_input;
    const ConvertedVectors vectors{job_.input, job_.norm_gain, job_.epsilon,
                                   places_,    job_.columns,   plan_.input_parts};
    if (is_plain && encoder_.converted().fact == vectors) return;
    const Constants constants{
        .threads = std::min<std::size_t>({std::bit_ceil(columns / 8), places_ > 64 ? 512U : 1024U,
                                          std::bit_floor(encoder_.capabilities().max_threads)}),
        .batch_size = plan_.batch_size,
        .input_parts = plan_.input_parts,
        .aligned_input = job_.has_aligned_input(),
        .scaled_inputs = job_.scales_input,
        .routing = routing_,
        .normalizes = bool(job_.norm_gain)};
    const RowChunk& chunk = job_.matrix->row_chunks().front();
    encoder_.dispatch("to_halves", constants,
                      {{input_.range, Access::write},
                       {other_input_.range, Access::write},
                       routes_,
                       bind_input(job_),
                       bind_gain(),
                       constant(chunk.codes)},
                      arguments(job_, chunk), {places_, value_work * job_.outputs() * columns});
    encoder_.converted() = {is_plain ? std::optional(vectors) : std::nullopt,
                            {bind_input(job_).range, bind_gain().range}};
  }

  Constants constants() const {
    const PlanarForm& form = job_.matrix->form();
    Constants constants = form.constants();
    plan_.add_to(constants);
    constants.keeps_subnormals =
        !encoder_.capabilities().unpacks_subnormals &&
        (job_.matrix->has_subnormal_scales() || other_.matrix->has_subnormal_scales());
    constants.float8_as_halves = form.float8 && encoder_.capabilities().unpacks_subnormals &&
                                 !job_.matrix->has_odd_float8() && !other_.matrix->has_odd_float8();
    constants.cuts_units = job_.cuts_units() || other_.cuts_units();
    constants.partner = partner_;
    constants.routing = routing_;
    constants.resumes = job_.resumes;
    job_.copies.add_to(constants);
    constants.in_place = job_.residual.starts_with(job_.output);
    // A software device takes longer to compile another kernel than to run a general one.
    const bool general = encoder_.capabilities().software;
    constants.may_add = general || (job_.residual && !job_.residual.starts_with(job_.output));
    constants.activations =
        general ? ~0U : 1U << static_cast<int>(job_.activation) | 1U << static_cast<int>(other_.activation);
    if (plan_.arithmetic == Arithmetic::matrices) {
      const bool rounds = encoder_.capabilities().packs_nearest_halves;
      constants.rounds_weights = !rounds && !form.fits_halves();
      constants.half_arithmetic = rounds && !job_.cuts_units() && form.has_plain_codes() &&
                                  (job_.precision == Precision::fast || form.has_half_scales_only());
    } else {
      constants.normalizes = bool(job_.norm_gain);
      constants.aligned_input = job_.has_aligned_input() && other_.has_aligned_input();
      constants.sorts_input = job_.sorts_input;
      constants.scaled_inputs = job_.scales_input + 2 * other_.scales_input;
    }
    return constants;
  }

  shader::ProductArguments arguments(const Job& job, const RowChunk& chunk) const {
    return {.row_begin = job.rows.begin,
            .row_end = job.rows.end,
            .chunk_begin = chunk.rows.begin,
            .chunk_end = chunk.rows.end,
            .column_begin = job.columns.begin,
            .column_end = job.columns.end,
            .row_units = divide_up(job.matrix->columns(), unit_columns),
            .count = places_,
            .activation = job.activation,
            .other_activation = other_.activation,
            .experts = job.experts,
            .expert_rows = job.expert_rows(),
            .outputs_per_token = job.outputs_per_token,
            .outputs_per_input = job.outputs_per_input,
            .epsilon = job.epsilon};
  }

  /// How many workgroups a batch needs for those of its rows that lie in `chunk`.
  std::size_t batch_workgroups(const Job& job, Range chunk) const {
    const std::size_t size =
        plan_.workgroup_rows / (is_fused() && plan_.arithmetic == Arithmetic::matrices ? 2 : 1);
    if (job.experts > 0) {
      const std::size_t lead =
          (job.expert_rows() | chunk.begin) % size == 0 ? job.rows.begin % size : size - 1;
      return divide_up(lead + std::min(job.rows.size(), chunk.size()), size);
    }
    const Range rows{std::max(job.rows.begin, chunk.begin), std::min(job.rows.end, chunk.end)};
    if (rows.begin >= rows.end) return 0;
    return divide_up(rows.end - chunk.begin, size) - (rows.begin - chunk.begin) / size;
  }

  void multiply(const Job& job, const Job& other, std::size_t chunk_index) const {
    const RowChunk& chunk = job.matrix->row_chunks()[chunk_index];
    const std::size_t workgroups = batch_workgroups(job, chunk.rows);
    if (workgroups == 0) return;
    const RowChunk& other_chunk = other.matrix->row_chunks()[chunk_index];
    const std::size_t rows = job.rows.size();
    const auto reads = [&](const Vectors& vectors, std::size_t count) {
      return encoder_.bind(vectors, count, rows, Access::read);
    };
    const auto writes = [&](const Vectors& vectors) {
      return encoder_.bind(vectors, job.outputs(), rows, Access::write);
    };
    const auto& [copy0, copy1, copy2, copy3] = job.copies.each;
    const std::string_view name = plan_.arithmetic == Arithmetic::matrices ? "product_matrix"
                                  : plan_.arithmetic == Arithmetic::f32    ? "product"
                                                                           : "product_dot";
    encoder_.dispatch(
        name, constants(),
        {writes(job.output),
         job.residual.starts_with(job.output) ? Binding{} : reads(job.residual, job.outputs()),
         reads(job.bias, job.biases()),
         is_fused() ? reads(other.bias, other.biases()) : reads(job.gate, job.outputs()), routes_,
         writes(partner_ == shader::fused_product ? other.output : copy0.output), reads(copy0.scales, 1),
         writes(copy1.output), reads(copy1.scales, 1), writes(copy2.output), reads(copy2.scales, 1),
         writes(copy3.output), reads(copy3.scales, 1), input_, other_input_, constant(chunk.codes),
         constant(chunk.scales), constant(other_chunk.codes), constant(other_chunk.scales)},
        arguments(job, chunk),
        {workgroups * divide_up(places_, plan_.batch_size), std::min(rows, chunk.rows.size()) * row_work()});
  }

  Encoder& encoder_;
  const Job& job_;
  const Job& other_;
  std::uint32_t partner_;
  const ProductPlan& plan_;
  std::uint32_t routing_ = shader::unrouted;
  /// The output vectors of all batches, with the gaps that routing leaves.
  std::size_t places_ = job_.outputs();
  Binding routes_{};
  /// For cooperative matrices, these are the input as F16 and the scales of its vectors.
  Binding input_{}, other_input_{};
};

/// Cuts the tokens to fit the bindings and a submission.
void encode_passes(Encoder& encoder, const Job& given, const Job& given_other, std::uint32_t partner) {
  const ProductPlan plan = plan_for(encoder, given, partner >= shader::fused_gate);
  Job job = with_norm(encoder.normed(), given);
  Job other = with_norm(encoder.normed(), given_other);
  if (plan.arithmetic == Arithmetic::f32 || !job.norm_gain || !other.norm_gain) {
    job = given;
    other = given_other;
  }
  const std::size_t token_values = job.outputs_per_token * job.units() * unit_columns;
  // Twice the size of the halves leaves room for their padding to whole batches.
  const std::size_t halves = plan.arithmetic == Arithmetic::matrices
                                 ? (token_values + job.outputs_per_token * unit_columns) * plan.input_parts
                                 : 0;
  const std::size_t quick = encoder.most_vectors({}, token_values * job.rows.size());
  const std::size_t step =
      std::min({encoder.most_vectors({job.token_stride(), other.token_stride(), halves}),
                least_cut * std::max<std::size_t>(1, quick / least_cut),
                job.experts > 0 ? divide_up(max_routed, job.outputs_per_token) : job.tokens});
  for_each_chunk(job.tokens, step, [&](std::size_t first, std::size_t count) {
    Pass(encoder, job.part(first, count, job.rows), other.part(first, count, job.rows), partner, plan)
        .encode();
  });
}

/// Calls `body(first, count, values)` for chunks of the tokens, with scratch memory shaped like their output.
template <typename Body>
void with_scratch(Encoder& encoder, Encoder::Scratch purpose, const Job& job, const Body& body) {
  const std::size_t token_values = job.outputs_per_token * job.rows.size();
  for_each_chunk(
      job.tokens, divide_up(scratch_values, token_values), [&](std::size_t first, std::size_t count) {
        body(first, count, Vectors(encoder.scratch(purpose, 4 * count * token_values), job.rows.size()));
      });
}

/// A matrix with sorted columns needs its input sorted alike, if need be by a dispatch of its own.
void encode_alone(Encoder& encoder, const Job& job) {
  const PlanarForm& form = job.matrix->form();
  if (job.matrix->phases()) return encode_shifted(encoder, job);
  if (!form.has_places) return encode_in_order(encoder, job);
  Job sorting = job;
  sorting.sorts_input = true;
  if (plan_for(encoder, sorting, false).can_sort(sorting.units())) return encode_in_order(encoder, sorting);
  const std::size_t width = job.matrix->sorted_columns();
  const std::size_t token_values = job.outputs_per_token / job.outputs_per_input * width;
  const std::size_t step = tokens_at_once(encoder, job, token_values);
  for_each_chunk(job.tokens, step, [&](std::size_t first, std::size_t count) {
    Job part = job.part(first, count, job.rows);
    const Vectors sorted(encoder.scratch(Encoder::Scratch::sorted_input, 4 * count * token_values), width);
    encoder.dispatch("reorder", {.threads = usual_threads, .has_codebook = !form.codebook.empty()},
                     {encoder.bind(sorted, part.inputs(), width, Access::write),
                      encoder.bind(part.input, part.inputs(), job.columns.size(), Access::read),
                      constant(job.matrix->row_chunks().front().codes)},
                     shader::ReorderArguments{part.inputs(), width, job.columns.begin, job.columns.end},
                     a_thread_each(count * token_values));
    part.input = sorted;
    part.columns = {0, width};
    encode_in_order(encoder, part);
  });
}

/// Whether one dispatch can compute both.
bool can_fuse(const Encoder& encoder, const Job& a, const Job& b) {
  const auto shape = [](const Job& job) {
    return std::tuple(divide_up(job.matrix->columns(), unit_columns), job.rows, job.columns, job.tokens,
                      job.precision, job.experts, job.expert_rows(), job.outputs_per_token,
                      job.outputs_per_input, job.ids.stride);
  };
  const bool shares_input = a.input == b.input && !a.scales_input && !b.scales_input;
  return a.matrix->form() == b.matrix->form() && shape(a) == shape(b) && a.ids.starts_with(b.ids) &&
         a.columns.size() <= max_dispatch_columns && !a.matrix->form().has_places && !a.matrix->phases() &&
         !b.matrix->phases() &&
         (shares_input || plan_for(encoder, a, true).arithmetic != Arithmetic::matrices);
}

void encode_gated(Encoder& encoder, const Job& gate, const Job& job) {
  if (can_fuse(encoder, gate, job)) return encode_passes(encoder, job, gate, shader::fused_gate);
  with_scratch(encoder, Encoder::Scratch::gate, job,
               [&](std::size_t first, std::size_t count, const Vectors& values) {
                 Job gate_part = gate.part(first, count, gate.rows);
                 Job part = job.part(first, count, job.rows);
                 part.gate = gate_part.output = values;
                 encode_alone(encoder, gate_part);
                 encode_alone(encoder, part);
               });
}

void encode_pair(Encoder& encoder, const Job& first, const Job& second) {
  // A fused partner's output takes the place of a copy, and it has no room for more.
  if (!first.residual && first.copies.count + second.copies.count == 0 && can_fuse(encoder, first, second)) {
    return encode_passes(encoder, second, first, shader::fused_product);
  }
  encode_alone(encoder, first);
  encode_alone(encoder, second);
}

}  // namespace

void encode_in_order(Encoder& encoder, const Job& job) {
  const std::uint32_t partner = job.gate ? shader::finished_gate : shader::alone;
  if (job.columns.size() <= max_dispatch_columns) return encode_passes(encoder, job, job, partner);
  // The first chunk of columns starts from the bias, later ones add to its sums, and the last finishes them.
  with_scratch(
      encoder, Encoder::Scratch::sums, job, [&](std::size_t first, std::size_t count, const Vectors& sums) {
        for_each_chunk(job.columns.size(), max_dispatch_columns, [&](std::size_t skipped, std::size_t width) {
          Job part = job.part(first, count, job.rows);
          part.columns = {job.columns.begin + skipped, job.columns.begin + skipped + width};
          part.input = part.input.from(0, skipped);
          if (part.columns.end == job.columns.end) {
            part.resumes = true;
            part.bias = sums;
            return encode_passes(encoder, part, part, partner);
          }
          part.activation = Activation::none;
          part.output = sums;
          part.residual = skipped > 0 ? sums : Vectors{};
          if (skipped > 0) part.bias = {};
          part.gate = {};
          part.copies = {};
          encode_passes(encoder, part, part, shader::alone);
        });
      });
}

Vectors column_scales(const Matrix& matrix) {
  const RowScaledLayout* layout = matrix.format().row_scaled();
  if (!layout || !layout->column_field || matrix.rows() == 0) return {};
  return {compute::weights_of<GpuMatrix>(matrix).row_chunks().front().codes.range(), 0};
}

Copies::Copies(std::span<const FoldedCopy, 4> copies, std::size_t first_column) {
  for (const FoldedCopy& copy : copies) {
    if (copy.reader) each[count++] = {copy.output, column_scales(copy.reader).from(0, first_column)};
  }
}

std::size_t Copies::stride() const {
  std::size_t greatest = 0;
  for (const Copy& copy : each) greatest = std::max(greatest, copy.output.stride);
  return greatest;
}

void Copies::add_to(Constants& constants) const {
  constants.copies = count;
  for (std::size_t i = 0; i < count; ++i) {
    if (each[i].scales) constants.scaled_copies.bits |= 1U << i;
  }
}

void encode(Encoder& encoder, const compute::Multiply& operation) {
  const Job first = job_of(operation.first);
  if (!operation.second.matrix) return encode_alone(encoder, first);
  const Job second = job_of(operation.second);
  operation.gated ? encode_gated(encoder, first, second) : encode_pair(encoder, first, second);
}

void encode_product(Encoder& encoder, const Matrix& matrix, const Vectors& input, const Vectors& output,
                    std::size_t count, Precision precision) {
  Job job = job_of({.matrix = matrix,
                    .count = count,
                    .rows = {0, matrix.rows()},
                    .columns = {0, matrix.columns()},
                    .precision = precision});
  job.input = input;
  job.output = output;
  encode_alone(encoder, job);
}

}  // namespace llmcore::gpu
