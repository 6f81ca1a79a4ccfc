"""Models with state beside their peers: language models and Whisper. See docs/state.md."""
