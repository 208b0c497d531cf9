"""Modules that a site has installed. A study names one, and no code travels."""

from importlib.metadata import entry_points
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from trefed.errors import AnalysisError
from trefed.options.neural import NeuralNetworkOptions

ENTRY_POINTS = "trefed.networks"


class DrawingFrom(TorchDispatchMode):
    """Within it, this thread's random operations use one generator and not the global one."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = generator

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.native_dropout.default and args[2] is not False:
            # A GPU's fused dropout takes no generator.
            kept = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self._generator)
            return args[0] * kept / (1 - args[1]), kept.bool()
        if torch.Tag.nondeterministic_seeded in func.tags and kwargs.get("generator") is None:
            packet = func.overloadpacket
            overloads = (getattr(packet, name)._schema.arguments for name in packet.overloads())
            if any(argument.name == "generator" for each in overloads for argument in each):
                return packet(*args, **kwargs | {"generator": self._generator})
        return func(*args, **kwargs)


class Installed(nn.Module):
    """Wraps what the entry point returns for `(inputs, outputs, **module_arguments)`."""

    def __init__(
        self, options: NeuralNetworkOptions, inputs: int, outputs: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self._generator, name = generator, options.module or ""
        offered = entry_points(group=ENTRY_POINTS)
        if name not in offered.names:
            raise AnalysisError(
                f"no installed package offers the module '{name}' (entry points '{ENTRY_POINTS}'); "
                "the sites, the coordinator and whoever predicts all need it"
            )
        try:
            with DrawingFrom(torch.Generator().manual_seed(options.seed)):
                self.inner = offered[name].load()(inputs, outputs, **options.module_arguments)
                with torch.no_grad():
                    shape = self.inner.float().eval()(torch.zeros(2, inputs)).shape
        except Exception as error:
            # Its text could name a site's files.
            raise AnalysisError(
                f"the module '{name}' raised {type(error).__name__} for {inputs} inputs and "
                f"{outputs} outputs; check module_arguments"
            ) from error
        if shape != (2, outputs):
            raise AnalysisError(f"the module '{name}' must return the shape (rows, {outputs})")
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise AnalysisError(f"the module '{name}' has nothing to train")

    def forward(self, x: Tensor) -> Tensor:
        with DrawingFrom(self._generator):
            margins: Tensor = self.inner(x)
        return margins
