"""Every number on which a diagnosis turns, with its reason.

None is in a parameter's units. They are in log-likelihood, in standard errors, in the log of a distance from a bound,
or they are ratios.
"""

# Differences in log-likelihood

SMALL_GAIN = 0.02  # a fifth of a standard error from the top: from here on, a drift is watched closely
NO_GAIN = 1e-10  # a drift is followed this far, which leaves the other estimates within 1e-5 standard errors
JITTER_GAIN = 1e-13  # what the solver's own jitter leaves to gain, so anything less shows nothing
SAME = 1e-7  # two values are equal: far above the rounding of a sum, and far below what any test could see
FAINT_FALL = 1e-9  # a hundred times what a search by values leaves to gain
CLEAR_FALL = 1e-5  # enough to measure the shape of a fall to 1%, yet only 0.004 standard errors from the top
LEVEL = 1e-10  # along a ridge; a long, narrow valley falls by little more over a `NUDGE`
NEAR_TOP = 1e-3  # a search with more to gain, or more noise, cannot show that a ridge is level
SEPARATED = 0.01  # coefficients that beat zero by less may be absent from the density, not running away
NEIGHBOURHOOD = 0.05  # the fall that marks the surroundings of a kink: a third of a standard error
FAR_BELOW = 1e6  # for each row. No choice of units costs a density so much, so such a search is lost, not at a pole

# Rounding

DOUBT = 10  # a difference is real at so many times its estimated rounding error
BLUR = 0.03  # float64 cannot place a peak whose value, or position in standard errors, it rounds by this much
SWAMPED = 10  # beyond this rounding, further steps only follow the noise
LAST_SQUARE = 1e150  # float64 ends at 1e308: a number beyond this, or its inverse, is about to lose its square

# A regular maximum

TOLERANCE = 5e-6  # in standard errors: half of what `converged` promises
SAME_VARIANCE = 0.05  # between the solver's last point and its estimate; on a curved ridge they differ entirely

# A drift, in which each Newton step multiplies the variance by about e and divides the gain by as much

GROWTH = 1.2  # of the variance in each step, at least
STRIDE = 0.87  # of its length that each step keeps, at least; near a maximum, steps shrink quadratically
CARRIED = 0.1  # the least share of the gain that the drifting coordinates account for
SPENT = 20  # times the least visible gain: a round's steps would pass it
TO_BOUND = 0.1  # the least log step towards a bound; a power k of the distance gives 1 / k
RESTLESS = 1.5  # a variance that changes so much in a round has not settled
RESTLESS_STEP = 0.02  # nor has a coordinate with such a log step left
UNCORRELATED = 0.01  # a coordinate that nears its bound as part of a runaway has a correlation near 1 with it
FIRM = 1e-3  # of the curvature of an ordering's firmest entry; one with less may be running away

# A plain drift, which is followed in leaps

STRIDING = 0.3  # the least log step of one that is towards a bound or away from it: that of a cube
FOLDS = 4  # the least factors of e by which the gain falls over the second leap, if that is to test anything
FORETOLD = 0.7  # in logs: how far the slope and the gain after it may be from what the first landing foretold

# Eigenvalues of the scaled curvature

ACROSS = 1e-3  # a direction that is certainly no ridge
WEAK = 1e-6  # a direction that may be a ridge
ILL_CONDITIONED = 1e-7  # below it, rounding would reach the errors, and derivatives are taken in a better basis
NULL_SLOPE = 1e-9  # of the whole score: what rounding leaves along a null direction
INVOLVED = 1e-7  # a coordinate's least part in a null direction; rounding gives the others far less

# Ridges, kinks and poles

NUDGE = 0.3  # along a ridge, in standard errors given the other coordinates
LOG_NUDGE = 0.1  # and at most this, in the log of a distance from a bound
UNMOVED = 1e-7  # in standard errors: two refits of a coordinate that a ridge does not concern agree so well
PARABOLA = 0.2  # how far a smooth fall may differ from one; a kink's is off by a factor of 4 on the next rung
NEGLIGIBLE = 0.1  # of a variance: a kink that would add less to it is taken as known
CURVED = 0.25  # the least share of the fall from a kink that its curvature explains, if that is to give errors
STEEP = 1e5  # the slope at a weak pole, over that a standard error away; at a kink or a wall they are alike
STEEP_ROUNDING = 1e-6  # and the gain from one float64 to the next there
