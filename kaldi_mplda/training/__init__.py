"""How a model is trained: statistics, EM, shrinkage, the search for settings, adaptation."""
