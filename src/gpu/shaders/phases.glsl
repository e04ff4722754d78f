// Where a row lies in the shifted form of a matrix whose blocks straddle rows. See quant/row_phases.hpp.

uint phase_of(Phases phases, uint row) { return row % phases.height % phases.count; }
uint lead_of(Phases phases, uint phase) { return phase * phases.columns % phases.block; }

uint place_of(Phases phases, uint row) {
  return row / phases.height * divide_up(phases.height, phases.count) + row % phases.height / phases.count;
}

// The row, as any matrix keeps it, and the column at which it starts there.
uvec2 kept_start(Phases phases, uint row) {
  if (phases.count == 0u) return uvec2(row, 0u);
  const uint phase = phase_of(phases, row);
  return uvec2(phase * phases.phase_rows + place_of(phases, row), lead_of(phases, phase));
}
