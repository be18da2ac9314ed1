from xconform.kernels import Kernel


def is_cpu(kernel: Kernel) -> bool:
    """MLX has code of its own for each kind of device."""
    return kernel.name == "cpu"
