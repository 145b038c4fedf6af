"""The worker: owns a host's devices, claims jobs for them and supervises their trainers."""
