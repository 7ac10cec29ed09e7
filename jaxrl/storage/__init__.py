"""The result folder: settings, checkpoints and logs. Nothing here imports JAX or unpickles."""
