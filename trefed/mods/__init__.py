"""The Flower mods that every request and reply passes through at a site."""

from flwr.clientapp.typing import Mod

from trefed.mods.admission import admission_mod
from trefed.mods.egress import egress_mod
from trefed.mods.exposure import exposure_mod, ruling_mod
from trefed.mods.ingress import ingress_mod
from trefed.mods.masking import masking_mod
from trefed.mods.naming import naming_mod
from trefed.mods.noise import noise_mod
from trefed.mods.opening import opening_mod
from trefed.mods.pooling import owed_mod, pooling_mod
from trefed.mods.predictors import predictors_mod
from trefed.mods.review import review_mod

# Outermost first, all inside `TurnMod`. A reply passes through them from last to first.
MODS: list[Mod] = [
    opening_mod,
    ruling_mod,
    admission_mod,
    owed_mod,
    review_mod,
    predictors_mod,
    naming_mod,
    ingress_mod,
    pooling_mod,
    masking_mod,
    exposure_mod,
    egress_mod,
    noise_mod,
]
