"""The damping of spikes that docs/synchronisation.md describes, in plain PyTorch."""

import torch


class Spikes:
    def __init__(self):
        self.usual = None

    def damp(self, model, part_of_batch):
        gradients = [parameter.grad for parameter in model.parameters()]
        norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
        usual = self.usual or norm
        self.usual = 0.9 * usual + 0.1 * min(norm, 2 * usual)
        torch._foreach_mul_(gradients, min(1, max(part_of_batch, 1.5 * usual / norm)))
