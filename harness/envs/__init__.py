"""Turn pins into environments: uv, git clones, overlays, source builds and their cache."""
