// The activations that a pipeline's `activations` allow.

float times_sigmoid(float x, float argument) { return x / (1.0 + exp(min(-argument, 87.0))); }

// The normal distribution's tail beyond |x|, by formula 7.1.26 of Abramowitz and Stegun.
float normal_tail(float x) {
  const float t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
  const float series =
      t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return 0.5 * series * exp(-0.5 * x * x);
}

bool is_activation(uint kind, uint wanted) { return (activations >> wanted & 1u) != 0u && kind == wanted; }

float activate(uint kind, float x) {
  if (is_activation(kind, gelu)) x *= x < 0.0 ? normal_tail(x) : 1.0 - normal_tail(x);
  if (is_activation(kind, gelu_tanh)) x = times_sigmoid(x, 1.5957691216 * (x + 0.044715 * x * x * x));
  if (is_activation(kind, silu)) x = times_sigmoid(x, x);
  return x;
}
