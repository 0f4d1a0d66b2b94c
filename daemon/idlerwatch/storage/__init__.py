"""What is kept on disk: history, clips, the outbox and saved state, with their migrations."""
