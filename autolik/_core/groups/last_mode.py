"""Starts the search for the modes from those at the solver's last point, where h has no others to end in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.groups.arrow import Vector
from autolik._core.groups.joint import Joint
from autolik._core.groups.level_sums import LevelSums
from autolik._core.groups.peak import Peak
from autolik._core.linalg import total

_NO_FALL = 0.1  # in log-likelihood. After a larger one, the solver goes back
_FARTHEST = 1.0  # in z: a mode that is to move further is sought afresh


class LastMode(NamedTuple):
    is_only: jax.Array
    value: jax.Array
    point: jax.Array
    z: jax.Array
    motion: jax.Array  # of z, along each coordinate

    @classmethod
    def blank(cls, joint: Joint, point: jax.Array) -> LastMode | None:
        """For normal effects on the tuned path, unless one step finds their modes anyway."""
        latent = joint.latent
        if not joint.likelihood.level_forms or joint.is_quadratic or latent.per_level.keys() != latent.spreads.keys():
            return None
        z, is_only = joint.start(point).first, LevelSums(joint, point).has_concave_rows()
        return cls(is_only, jnp.array(-np.inf), point, z, jnp.zeros((len(point), *z.shape)))

    def start(self, joint: Joint, point: jax.Array) -> Vector:
        move, afresh = total(self.motion * (point - self.point)[:, None, None]), joint.start(point)
        return afresh._replace(first=jnp.where(abs(move).max(0) < _FARTHEST, self.z + move, afresh.first))

    def after(self, peak: Peak, value: jax.Array, motion: jax.Array) -> LastMode:
        kept = self.is_only & (value > self.value - _NO_FALL)
        new = LastMode(self.is_only, value, peak.point, peak.modes.z.first, motion)
        return jax.tree.map(lambda now, before: jnp.where(kept, now, before), new, self)
