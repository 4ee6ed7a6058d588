"""From samples to measures of uncertainty: pure functions on tensors."""
