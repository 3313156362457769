"""Keeps compiled code between processes."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def keep_compiled(folder: str | os.PathLike[str] = "~/.cache/autolik") -> Path:
    """Store compiled code in a folder, so that later processes that call this skip compiling the same models.

    This turns on JAX's persistent cache for the whole process. Whoever can write to the folder can run code as you, so
    it is made private, and refused if others can already write to it.
    """
    path = Path(folder).expanduser()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name == "posix" and (path.stat().st_mode & 0o022 or path.stat().st_uid != os.getuid()):
        raise ValueError(f"others can write to {path}, and so could run code as you. Choose a folder of your own")
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX decides whether it has a cache at its first compilation
    return path
