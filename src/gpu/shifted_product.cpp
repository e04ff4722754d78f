// A product with a shifted matrix (quant/row_phases.hpp) multiplies its phases as experts, and then joins
// them.

#include "gpu/product_job.hpp"

namespace llmcore::gpu {
namespace {

/// Before the shift.
std::size_t own_expert_rows(const Job& job) {
  return job.experts > 0 ? job.matrix->phases().rows / job.experts : 0;
}

Binding bind_ids(const Encoder& encoder, const Job& job) {
  return encoder.bind(job.ids, job.tokens, job.outputs_per_token, Access::read);
}

void shift_inputs(Encoder& encoder, const Job& job, const Job& all_phases) {
  const std::size_t phases = all_phases.outputs_per_token;
  const std::size_t width = all_phases.columns.size();
  encoder.dispatch(
      "shift_inputs", {.threads = usual_threads},
      {encoder.bind(all_phases.input, all_phases.inputs(), width, Access::write),
       encoder.bind(all_phases.ids, all_phases.tokens, phases, Access::write),
       encoder.bind(job.input, job.inputs(), job.columns.size(), Access::read), bind_ids(encoder, job)},
      shader::ShiftArguments{job.outputs(), width, job.columns.begin, job.columns.end,
                             all_phases.experts / phases, job.outputs_per_token, job.outputs_per_input,
                             job.matrix->phase_arguments()},
      a_thread_each(all_phases.inputs() * width));
}

/// An expert's sums start `expert_places` further into each phase than those of the one before.
void join_phases(Encoder& encoder, const Job& job, const Job& all_phases, std::size_t expert_places) {
  const std::size_t vectors = job.outputs();
  const std::size_t rows = job.rows.size();
  const auto reads = [&](const Vectors& some, std::size_t n) {
    return encoder.bind(some, n, rows, Access::read);
  };
  const auto writes = [&](const Vectors& some) { return encoder.bind(some, vectors, rows, Access::write); };
  const bool in_place = job.residual.starts_with(job.output);
  Constants constants{.threads = usual_threads};
  constants.in_place = in_place;
  constants.activations = ~0U;
  job.copies.add_to(constants);
  const auto& [copy0, copy1, copy2, copy3] = job.copies.each;
  encoder.dispatch(
      "join_phases", constants,
      {writes(job.output), in_place ? Binding{} : reads(job.residual, vectors), reads(job.bias, job.biases()),
       reads(job.gate, vectors), bind_ids(encoder, job),
       encoder.bind(all_phases.output, all_phases.outputs(), all_phases.rows.size(), Access::read),
       writes(copy0.output), reads(copy0.scales, 1), writes(copy1.output), reads(copy1.scales, 1),
       writes(copy2.output), reads(copy2.scales, 1), writes(copy3.output), reads(copy3.scales, 1)},
      shader::JoinArguments{vectors, rows, job.rows.begin, job.activation, job.experts, own_expert_rows(job),
                            job.outputs_per_token, all_phases.rows.begin, expert_places,
                            job.matrix->phase_arguments()},
      a_thread_each(vectors * rows));
}

}  // namespace

void encode_shifted(Encoder& encoder, const Job& job) {
  const RowPhases& phases = job.matrix->phases();
  const std::size_t expert_rows = own_expert_rows(job);
  // Unless the phases fall alike on all experts, a vector meets all of them.
  const bool is_regular =
      expert_rows % phases.height == 0 || (expert_rows | phases.height) % phases.count == 0;
  const std::size_t experts = is_regular ? std::max<std::size_t>(job.experts, 1) : 1;
  const Range places = phases.places_of(is_regular ? job.rows : Range{0, phases.rows});
  const std::size_t width = job.matrix->columns();
  const std::size_t token_values = job.outputs_per_token * phases.count * std::max(width, places.size());
  for_each_chunk(job.tokens, tokens_at_once(encoder, job, token_values),
                 [&](std::size_t first, std::size_t count) {
                   const Job part = job.part(first, count, job.rows);
                   const std::size_t shifts = part.outputs() * phases.count;
                   const Job all_phases{
                       .matrix = job.matrix,
                       .rows = places,
                       .columns = {0, width},
                       .tokens = part.outputs(),
                       .precision = job.precision,
                       .input = {encoder.scratch(Encoder::Scratch::sorted_input, 4 * shifts * width), width},
                       .output = {encoder.scratch(Encoder::Scratch::phase_sums, 4 * shifts * places.size()),
                                  places.size()},
                       .ids = {encoder.scratch(Encoder::Scratch::phase_ids, 4 * shifts), phases.count},
                       .experts = phases.count * experts,
                       .outputs_per_token = phases.count};
                   shift_inputs(encoder, part, all_phases);
                   encode_in_order(encoder, all_phases);
                   join_phases(encoder, part, all_phases, is_regular ? phases.place_of(expert_rows) : 0);
                 });
}

}  // namespace llmcore::gpu
