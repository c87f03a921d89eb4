"""The mathematics of the mixture: arrays in, arrays out."""
