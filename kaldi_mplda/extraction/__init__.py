"""From audio files to vectors, and to a trained model, with the user's own ONNX network."""
