"""Files that are not Kaldi's own: trial and score layouts, arrays, audio, RTTM and our models."""
