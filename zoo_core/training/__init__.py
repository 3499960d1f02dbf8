"""The loop, the step, resumable state and distribution."""
