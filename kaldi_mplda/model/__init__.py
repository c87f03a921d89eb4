"""What a model holds: preprocessing steps, the gate and the mixture."""
