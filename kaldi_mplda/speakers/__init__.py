"""Who is who: galleries, clustering and diarization."""
