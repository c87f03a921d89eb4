"""Scoring with full covariances, where each pair of components has a basis of its own."""
