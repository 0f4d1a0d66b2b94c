"""What every other folder shares: messages, strict settings, errors and safe writes."""
