from typing import Any

import numpy as np


def exported(function: Any, inputs: tuple[Any, ...], xnnpack: bool, dynamic: Any = None) -> Any:
    """What runs `function` as a program of ExecuTorch, wholly inside XNNPACK or not at all."""
    import torch
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.runtime import Runtime

    class Model(torch.nn.Module):
        def forward(self, *given: Any) -> Any:
            return function(*given)

    graph = torch.export.export(Model(), inputs, dynamic_shapes=dynamic and (dynamic,))
    partitioners = [XnnpackPartitioner()] * xnnpack
    program = exir.to_edge_transform_and_lower(graph, partitioner=partitioners).to_executorch()
    assert bool(program.executorch_program.execution_plan[0].operators) != xnnpack
    method = Runtime.get().load_program(buffer := program.buffer).load_method("forward")
    return lambda *given, kept=buffer: method.execute(given)[0]  # the runtime does not copy it


def as_linear(problem: Any, values: Any) -> Any:
    """A @ B with the first N elements of C for a bias, whatever lies past a shorter one."""
    bias = np.append(values["c"].ravel(), np.full(problem.n, np.nan))[: problem.n]
    return values["a"] @ values["b"] + bias
