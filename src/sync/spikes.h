// Steps that rest on a part of their batch, as in sync="community" and sync="block". Pure.
//
// Such a step is noisier than the plain script's, which can tip a recipe that is close to unstable.
// Shortening each by its part, as one would for a smaller batch, slows the recipes that are not. So
// it is shortened only where its gradient's norm leaps, and never by more than that rule would.
#pragma once

namespace shoal::sync {

struct Damping {
  double factor = 1;  // of the step's gradient
  double usual_norm = 0;
};

// For a finite `norm`, after clipping. `usual_norm` is from the step before, or 0 at first.
Damping damp_spike(double norm, double part_of_batch, double usual_norm);

}  // namespace shoal::sync
